use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::{
    pki::Identity,
    policy::{Rights, Role},
};

/// Judges service-account tokens.
#[async_trait]
pub trait Reviewer: Send + Sync {
    async fn review(&self, token: &str) -> Result<Account, ReviewError>;

    /// The role that RBAC gives an account.
    async fn role(&self, account: &Account) -> Result<Role, ReviewError>;

    /// As much of `wanted` as the cluster lets the account have.
    async fn rights(&self, account: &Account, wanted: &Identity) -> Result<Rights, ReviewError>;

    /// A right that it lacked lately.
    fn problem(&self) -> Option<String>;
}

#[derive(Clone, Debug)]
pub struct Account {
    pub username: String,
    pub role: Role,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReviewError {
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("too many tokens are waiting for review: try again")]
    Overloaded,
}
