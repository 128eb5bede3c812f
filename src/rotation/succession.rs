//! What the time and the cluster call for next.

use jiff::Timestamp;

use super::{Authorities, Authority, AuthorityState, Handover, PublisherReport, Schedule, Step};
use crate::pki::BACKDATE;

/// What is known of the places that the bundle goes to.
#[derive(Clone, Copy)]
pub enum Targets<'a> {
    NoCluster,
    /// There is a cluster, and the publisher has not reported yet.
    Unknown,
    Seen(&'a PublisherReport),
}

impl Targets<'_> {
    fn hold(self, next: &Authority) -> bool {
        match self {
            Self::NoCluster => true,
            Self::Unknown => false,
            Self::Seen(seen) => seen.confirms(next.prepared_generation, next.prepared_at),
        }
    }
}

impl Authorities {
    pub fn next_step(&self, schedule: &Schedule, targets: Targets, now: Timestamp) -> Option<Step> {
        let mut inactive = self.list.iter().filter(|old| old.state != AuthorityState::Active);
        if let Some(expired) = inactive.find(|old| !old.has_ended() && old.not_after() <= now) {
            return Some(Step::Expire(expired.id));
        }
        // Made while the clock had jumped ahead. It would block every rotation until that day.
        if let Some(early) = self.prepared().filter(|next| next.not_before() > now + BACKDATE) {
            return Some(Step::Expire(early.id));
        }
        self.succession(schedule, targets, now).or_else(|| {
            let oldest = self.in_state(AuthorityState::Previous).next()?;
            let due = !oldest.unknown_leaves && now >= oldest.since + schedule.overlap;
            due.then_some(Step::Retire(oldest.id))
        })
    }

    fn succession(&self, schedule: &Schedule, targets: Targets, now: Timestamp) -> Option<Step> {
        let active = self.active();
        if self.is_vacant() {
            return Some(self.prepared().map_or(Step::Prepare, |_| Step::Switch));
        }
        let Some(next) = self.prepared() else {
            // An intermediate's owner chose its root. Ours takes over only when nothing else can.
            let due =
                if active.is_intermediate() { active.not_after() } else { active.rotate_at() };
            return (now >= due).then_some(Step::Prepare);
        };
        let is_vouched_for = self.can_vouch_for(next, now);
        self.handover_to(next).next_step(schedule, targets.hold(next), is_vouched_for, now)
    }

    /// When the prepared authority starts to sign, once it is confirmed.
    pub fn switch_at(&self, schedule: &Schedule) -> Option<Timestamp> {
        self.handover_to(self.prepared()?).switch_at(schedule)
    }

    fn handover_to(&self, next: &Authority) -> Handover {
        let Authority { prepared_at, confirmed_at, .. } = *next;
        Handover { prepared_at, confirmed_at, deadline: self.active().switch_deadline() }
    }

    /// How far the rotation to `next` has come.
    pub fn phase(&self, next: &Authority, schedule: &Schedule, now: Timestamp) -> Phase {
        let replaced = next.predecessor.and_then(|id| self.find(id));
        let paced = replaced.is_some_and(|old| old.state == AuthorityState::Previous);
        match (next.state, next.confirmed_at, next.activated_at) {
            (AuthorityState::Prepared, None, _) => Phase::Confirming,
            (AuthorityState::Prepared, Some(_), _) => Phase::Propagating,
            (.., None) => Phase::Aborted,
            (.., Some(at)) if paced && now < at + schedule.reissue_window() => Phase::Reissuing,
            _ => Phase::Complete,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Planned,
    Confirming,
    Propagating,
    Reissuing,
    Complete,
    Aborted,
}
