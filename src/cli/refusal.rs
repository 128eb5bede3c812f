//! The CA's refusals, for people who have typed a command and never seen the API.

use tonic_types::StatusExt;

use crate::client::Error;

/// Says "private key" where the API says `private_key_pem`.
pub fn describe(error: &Error) -> String {
    if let Error::Refused(status) = error
        && let Some(details) = status.get_details_bad_request()
        && let Some(violation) = details.field_violations.first()
    {
        let subject = violation.field.trim_end_matches("_pem").replace('_', " ");
        return format!("{subject}: {}", violation.description);
    }
    error.to_string()
}
