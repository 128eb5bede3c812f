use std::{error::Error as _, fmt::Display, io};

use tonic::{Code, Status};

/// Why a call or a renewal failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, name or option is malformed.
    #[error("{0}")]
    Invalid(String),
    /// A file cannot be read, or does not hold what it should.
    #[error("{0}")]
    File(String),
    /// No server answered, or the connection broke.
    #[error("{0}")]
    Unreachable(String),
    /// A server answered, but none could be verified. Nothing was sent to it.
    #[error("{0}")]
    Unverified(String),
    /// The server refused the call.
    #[error("{}", .0.message())]
    Refused(Status),
    /// The server's answer cannot be used, such as a bundle older than the one held.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// Whether another server, or the same one later, may well succeed.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused(status) => {
                matches!(status.code(), Code::Unavailable | Code::ResourceExhausted)
            }
            _ => false,
        }
    }

    pub(super) fn from_failures(failures: &[(impl Display, io::Error)]) -> Self {
        let unverified = |cause: &io::Error| {
            let tls = cause.get_ref().and_then(|inner| inner.downcast_ref());
            matches!(tls, Some(rustls::Error::InvalidCertificate(_)))
        };
        let describe = |(server, cause): &(_, io::Error)| {
            let verb = if unverified(cause) { "verify" } else { "reach" };
            format!("cannot {verb} {server}: {cause}")
        };
        let text = failures.iter().map(describe).collect::<Vec<_>>().join("; ");
        if failures.iter().any(|(_, cause)| unverified(cause)) {
            Self::Unverified(text)
        } else {
            Self::Unreachable(text)
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // A status that the server sent has no source; one that tonic made of a fault has.
        match std::iter::successors(status.source(), |&cause| cause.source()).last() {
            Some(cause) => Self::Unreachable(format!("the connection broke: {cause}")),
            None => Self::Refused(status),
        }
    }
}
