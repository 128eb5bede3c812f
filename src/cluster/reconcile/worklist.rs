use parking_lot::Mutex;
use tokio::sync::Notify;

use super::tracker::Tracker;
use crate::cluster::api::Resource;

/// One kind's targets, shared by its controller and the reconciles that are running.
pub struct Worklist {
    pub resource: Resource,
    pub opens_guard: bool,
    pub tracker: Mutex<Tracker>,
    pub changed: Notify,
}

impl Worklist {
    /// Changes the tracker, and has the controller look for work.
    pub fn edit(&self, edit: impl FnOnce(&mut Tracker)) {
        edit(&mut self.tracker.lock());
        self.changed.notify_one();
    }
}
