//! The reconcile loop that every kind of target shares.
//!
//! A [`Kind`] says which objects are its targets and how to put one right. Its [`Controller`] calls it when a target
//! appears or changes, when something that it read through the [`Target`] changes, and when the CA does.

mod controller;
mod ledger;
mod queue;
mod target;

use async_trait::async_trait;
use jiff::Timestamp;

pub use self::controller::Controller;
pub use self::target::Target;
use super::api::ApiError;
use super::object::{Key, Meta, Resource};

#[async_trait]
pub trait Kind: Send + Sync + 'static {
    fn resource(&self) -> Resource;

    /// Its name in the status and the metrics. Two kinds on one resource need different names.
    fn name(&self) -> &'static str {
        self.resource().kind
    }

    /// The other resources that it reads through a [`Target`]. All kinds share one watch of each.
    fn reads(&self) -> &'static [Resource] {
        &[]
    }

    /// Whether a change of the CA wakes its targets, and a rotation waits for them (see [`Target::carries_bundle`]).
    fn carries_bundle(&self) -> bool {
        true
    }

    /// Whether a revocation wakes its targets too, and any other change of the authorities.
    fn holds_leaves(&self) -> bool {
        false
    }

    /// Whether a default install lacks the right to it, so that its problems are no alarm.
    fn is_optional(&self) -> bool {
        false
    }

    /// Whether this is the kind that opens the gate, and so does not wait for it.
    fn opens_gate(&self) -> bool {
        false
    }

    /// Whether an object is a target. Others are not kept in memory. See also [`Controller::want`].
    fn selects(&self, meta: &Meta) -> bool;

    /// Puts one target right, writing nothing if it is. Never called twice at once for one target.
    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure>;

    /// These are all the targets: a list has ended, or the resource does not exist.
    fn listed(&self, _targets: &[Key]) {}

    /// An object is no longer a target. Called after its last reconcile has ended.
    fn forget(&self, _key: &Key) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Current,
    /// Current, and to be looked at again at that time.
    Until(Timestamp),
    /// Not current, through nobody's fault. Something that it read will wake it.
    Waiting,
}

/// Why a target is not current. All but the first show in the status, and all but the first two as an Event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It is read again at once.
    #[error("it changed while it was being written")]
    Stale,
    /// The API server is away or overloaded, so the whole kind slows down.
    #[error("{0}")]
    Outage(String),
    /// Tried again with backoff. `reason` is the Event's, in CamelCase.
    #[error("{message}")]
    Retry { reason: &'static str, message: String },
    /// Tried again only when the target, something that it read or the CA changes.
    #[error("{message}")]
    Refused { reason: &'static str, message: String },
    #[error("another writer keeps undoing what service-ca writes here, so repairs are slowed down")]
    Contested,
}

impl Failure {
    pub fn retry(reason: &'static str, message: impl ToString) -> Self {
        Self::Retry { reason, message: message.to_string() }
    }

    pub fn refused(reason: &'static str, message: impl ToString) -> Self {
        Self::Refused { reason, message: message.to_string() }
    }

    /// For a write made without a read: the object may have changed shape, and reading it finds out.
    pub fn read_again(self) -> Self {
        if matches!(self, Self::Outage(_)) { self } else { Self::Stale }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Stale => "Conflict",
            Self::Outage(_) => "Outage",
            Self::Retry { reason, .. } | Self::Refused { reason, .. } => reason,
            Self::Contested => "Contested",
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Name(_) => Self::refused("InvalidName", error),
            _ if error.is_conflict() => Self::Stale,
            _ if error.is_outage() => Self::Outage(error.to_string()),
            _ => Self::retry("WriteFailed", error),
        }
    }
}
