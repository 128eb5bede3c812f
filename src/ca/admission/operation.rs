//! What a caller can ask for, and what each of those takes.

use crate::{pki::Name, policy::Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Authenticate,
    Issue,
    Renew,
    IssueJwt,
    /// Of a machine, with a join token's secret.
    Join,
    /// By a machine, with the key of its certificate.
    RenewByKey,
    Revoke,
    /// Of certificates. A requester finds only its own.
    Lookup,
    /// Of the audit trail, the tokens or the status.
    Read,
    Rotate,
    Compromise,
    Abort,
    Retire,
    Import,
    CreateRequest,
    DropRequest,
    CreateToken,
    UpdateToken,
    RollToken,
    DeleteToken,
    Backup,
    ResumeWrites,
    /// A child's report.
    SyncChild,
    /// Of a child's intermediate.
    IssueChild,
    /// Making or changing an ACME account.
    AcmeAccount,
    /// Of an ACME challenge.
    Validate,
}

/// When a halt stops an operation.
#[derive(Clone, Copy, PartialEq)]
pub enum Stopped {
    Never,
    /// A restored store may hold tokens that were deleted since, so until the cluster has vouched
    /// for it, it changes nothing and hands out no keys. At its start, any store may be one.
    WhileRestored,
    WhileHalted,
}

pub struct Rule {
    /// The action in the audit trail.
    pub action: &'static str,
    pub role: Role,
    pub stopped: Stopped,
}

impl Operation {
    pub fn action(self) -> &'static str {
        self.rule().action
    }

    pub(super) fn rule(self) -> Rule {
        use {Role::*, Stopped::*};
        let (action, role, stopped) = match self {
            Self::Authenticate => ("authenticate", Requester, Never),
            Self::Issue => ("issue", Requester, WhileHalted),
            Self::IssueJwt => ("issue-jwt", Requester, WhileHalted),
            Self::Join => ("join", Requester, WhileHalted),
            Self::Renew | Self::RenewByKey => ("renew", Requester, WhileHalted),
            Self::Revoke => ("revoke", Requester, WhileRestored),
            Self::Lookup => ("read", Requester, Never),
            Self::Read => ("read", Auditor, Never),
            Self::Rotate => ("rotate", Admin, WhileHalted),
            Self::Compromise => ("compromise", Admin, WhileHalted),
            Self::Abort => ("abort", Admin, WhileHalted),
            Self::Retire => ("retire", Admin, WhileHalted),
            Self::Import => ("import", Admin, WhileHalted),
            Self::CreateRequest => ("create-request", Admin, WhileHalted),
            Self::DropRequest => ("drop-request", Admin, WhileHalted),
            Self::CreateToken => ("create-token", Admin, WhileRestored),
            Self::UpdateToken => ("update-token", Admin, WhileRestored),
            Self::RollToken => ("roll-token", Admin, WhileRestored),
            Self::DeleteToken => ("delete-token", Admin, WhileRestored),
            Self::Backup => ("backup", Admin, WhileRestored),
            Self::AcmeAccount => ("acme-account", Requester, WhileRestored),
            Self::Validate => ("validate", Requester, WhileHalted),
            Self::SyncChild => ("sync-child", Subordinate, WhileHalted),
            Self::IssueChild => ("issue", Subordinate, WhileHalted),
            Self::ResumeWrites => ("resume-writes", Admin, Never),
        };
        Rule { action, role, stopped }
    }

    /// An attempt on a serial, an authority or a token.
    pub fn on(self, subject: impl ToString) -> Attempt<'static> {
        Attempt { subject: subject.to_string(), ..self.into() }
    }

    /// An attempt to get a certificate for these names.
    pub fn for_names(self, names: &[Name]) -> Attempt<'_> {
        Attempt { names, ..self.into() }
    }
}

/// An operation, with what the audit trail says of it if it is refused.
pub struct Attempt<'a> {
    pub(super) operation: Operation,
    pub(super) subject: String,
    pub(super) names: &'a [Name],
}

impl From<Operation> for Attempt<'_> {
    fn from(operation: Operation) -> Self {
        Self { operation, subject: String::new(), names: &[] }
    }
}
