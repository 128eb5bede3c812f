//! The wait between publishing a successor and using it. Our roots and a chart's CA both follow it.

use jiff::Timestamp;

use super::{Schedule, Step};

#[derive(Clone, Copy, Debug)]
pub struct Handover {
    /// When the successor began to be published.
    pub prepared_at: Timestamp,
    /// When every target was first seen to hold it.
    pub confirmed_at: Option<Timestamp>,
    /// No wait goes past this, which is before the predecessor ends.
    pub deadline: Timestamp,
}

impl Handover {
    /// `is_held` by every target. `is_vouched_for` if a target that lacks it would still accept it.
    pub fn next_step(
        &self,
        schedule: &Schedule,
        is_held: bool,
        is_vouched_for: bool,
        now: Timestamp,
    ) -> Option<Step> {
        if now >= self.switch_at(schedule).unwrap_or(self.deadline) {
            Some(Step::Switch)
        } else if self.confirmed_at.is_some() {
            None
        } else if is_held {
            Some(Step::Confirm { timed_out: false })
        } else {
            let patience_over = now >= self.prepared_at + schedule.publish_timeout;
            (patience_over && is_vouched_for).then_some(Step::Confirm { timed_out: true })
        }
    }

    /// When the successor takes over, once it is confirmed.
    pub fn switch_at(&self, schedule: &Schedule) -> Option<Timestamp> {
        Some((self.confirmed_at? + schedule.propagation_delay).min(self.deadline))
    }
}
