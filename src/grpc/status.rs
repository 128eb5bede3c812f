//! Errors as gRPC statuses.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::authority::Error;

/// The `domain` of our `ErrorInfo` details.
const DOMAIN: &str = "service-ca.dev";
/// A status travels in headers, of which clients accept as little as 8 KiB. The text is there up
/// to three times, in encodings that can triple it.
const MAX_TEXT_BYTES: usize = 1000;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let info = |reason| ErrorDetails::with_error_info(reason, DOMAIN, HashMap::new());
        let (code, details) = match &error {
            Error::Invalid { field, cause } => (
                Code::InvalidArgument,
                Some(ErrorDetails::with_bad_request_violation(*field, shorten(cause))),
            ),
            Error::KeyRevoked => {
                return Error::Invalid { field: "csr_pem", cause: error.to_string() }.into();
            }
            Error::Unauthenticated(_) => (Code::Unauthenticated, None),
            Error::Denied(_) => (Code::PermissionDenied, None),
            Error::NotFound(_) => (Code::NotFound, None),
            Error::AlreadyExists(_) => (Code::AlreadyExists, None),
            Error::Precondition(_) => (Code::FailedPrecondition, None),
            Error::RekeyRequired => (Code::FailedPrecondition, Some(info("REKEY_REQUIRED"))),
            Error::Halted(_) => (Code::Unavailable, Some(info("HALTED"))),
            Error::Unavailable(_) => (Code::Unavailable, None),
            Error::Overloaded(_) => (Code::ResourceExhausted, None),
            Error::Exhausted { retry_after, .. } => {
                (Code::ResourceExhausted, Some(ErrorDetails::with_retry_info(Some(*retry_after))))
            }
            Error::Internal(_) => {
                tracing::error!(%error, "a call failed");
                (Code::Internal, None)
            }
        };
        let message = shorten(&error.to_string());
        match details {
            Some(details) => Self::with_error_details(code, message, details),
            None => Self::new(code, message),
        }
    }
}

/// Cuts the middle out of a long text: the cause often follows the input that it quotes.
pub fn shorten(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(MAX_TEXT_BYTES / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2)..];
    format!("{head}...{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_that_quotes_long_input_still_fits_in_headers() {
        let cause = format!("{} is not a name", "é".repeat(100_000));
        let status = Status::from(Error::Invalid { field: "dns_names", cause });
        assert!(status.message().ends_with("is not a name"));
        let response = status.into_http::<()>();
        assert!(response.headers().values().map(|value| value.len()).sum::<usize>() < 7000);
    }
}
