use async_trait::async_trait;

use super::{Failure, Outcome, Target};
use crate::cluster::api::{Key, Meta, Resource};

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

    /// More of those, which it can do without: that one cannot be watched is not this kind's problem.
    fn may_read(&self) -> &'static [Resource] {
        &[]
    }

    /// Whether a change of the CA wakes its targets, and a rotation waits for them (see [`Target::carries_bundle`]).
    fn carries_bundle(&self) -> bool {
        true
    }

    /// Whether any change of the authorities wakes its targets, even one that leaves the bundle as it was.
    fn holds_leaves(&self) -> bool {
        false
    }

    /// Whether a default install lacks the right to it, so that its problems are no alarm.
    fn is_optional(&self) -> bool {
        false
    }

    /// Whether this is the kind that compares the cluster with the CA, which all others wait for.
    fn opens_guard(&self) -> bool {
        false
    }

    /// Whether an object is a target. Others are not kept in memory. A controller can be told of more.
    fn selects(&self, meta: &Meta) -> bool;

    /// Puts one target right, writing nothing if it is. Never called twice at once for one target.
    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure>;

    /// These are all the targets: a list has ended, or the resource does not exist.
    fn listed(&self, _targets: &[Key]) {}

    /// An object is no longer a target. Called after its last reconcile has ended.
    fn forget(&self, _key: &Key) {}
}
