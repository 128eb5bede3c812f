use std::{fmt::Display, time::Duration};

use crate::{pki::CryptoError, policy::Refusal, rotation::ChangeError, store::StoreError};

/// Why a use case did not happen, in the kinds that a caller handles differently.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{field}: {cause}")]
    Invalid { field: &'static str, cause: String },
    #[error("the key was revoked as compromised and is never signed again: make a new one")]
    KeyRevoked,
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    AlreadyExists(String),
    #[error("{0}")]
    Precondition(String),
    #[error("the certificate was revoked: ask again with a new key")]
    RekeyRequired,
    /// The cluster holds a CA that this store does not know.
    #[error("{0}")]
    Halted(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Overloaded(String),
    /// The caller has had its share for now.
    #[error("{why}")]
    Exhausted { why: String, retry_after: Duration },
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub(super) fn invalid(field: &'static str, cause: impl Display) -> Self {
        Self::Invalid { field, cause: cause.to_string() }
    }

    /// Whether the request was turned down, as against not being served.
    pub(super) fn is_refusal(&self) -> bool {
        !matches!(
            self,
            Self::Halted(_) | Self::Unavailable(_) | Self::Overloaded(_) | Self::Internal(_)
        )
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::TooShort | Refusal::TooLong { .. } => Self::invalid("lifetime", refusal),
            _ => Self::Denied(refusal.to_string()),
        }
    }
}

impl From<ChangeError> for Error {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Unknown(_) => Self::NotFound(error.to_string()),
            ChangeError::Crypto(error) => error.into(),
            _ => Self::Precondition(error.to_string()),
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let text = error.to_string();
        match error {
            StoreError::BlockedKey => Self::KeyRevoked,
            StoreError::TokenExists => Self::AlreadyExists(text),
            StoreError::NoSuchToken => Self::NotFound(text),
            StoreError::LastAdmin | StoreError::TooManyTokens => Self::Precondition(text),
            StoreError::BadPageToken => Self::invalid("page_token", text),
            StoreError::Overloaded => Self::Overloaded(text),
            StoreError::Stale
            | StoreError::Frozen
            | StoreError::DiskFull
            | StoreError::WentBack
            | StoreError::Unavailable(_) => Self::Unavailable(text),
            _ => Self::Internal(text),
        }
    }
}

impl From<CryptoError> for Error {
    fn from(error: CryptoError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.to_string())
    }
}
