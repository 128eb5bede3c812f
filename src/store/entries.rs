use jiff::Timestamp;

use super::{AuditEvent, Document, Record};
use crate::pki::KeyId;

/// A piece of what grows without bound: everything but the control record.
#[derive(Default)]
pub struct Entries {
    pub records: Vec<Record>,
    pub blocked_keys: Vec<KeyId>,
    pub events: Vec<Event>,
    pub documents: Vec<Document>,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.records.len() + self.blocked_keys.len() + self.events.len() + self.documents.len()
    }
}

pub type Event = (EventKey, AuditEvent);

/// Microseconds of Unix time, then eight bytes that tell apart the events of one microsecond.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventKey(pub [u8; 16]);

impl EventKey {
    pub const MIN: Self = Self([0; _]);
    pub const MAX: Self = Self([0xff; _]);

    pub fn new(time: Timestamp, distinction: u64) -> Self {
        let microseconds = u128::try_from(time.as_microsecond()).unwrap_or(0);
        Self((microseconds << 64 | u128::from(distinction)).to_be_bytes())
    }
}
