//! How much one caller may have: its rate, and its share of a disk that is running out.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    ca::{Error, Limit},
    policy::{Caller, Principal},
    store::Disk,
};

/// A record with its indexes and its event takes about this many times the size of its certificate.
const AMPLIFICATION: f64 = 4.0;
/// What a caller has used counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(24 * 3600);
pub const DISK_RETRY: Duration = Duration::from_secs(60);

/// What each caller has lately had from this process.
#[derive(Default)]
pub struct Quotas(Mutex<HashMap<Principal, Usage>>);

struct Usage {
    /// When each certificate leaves the period of the caller's rate, soonest first.
    counted_until: VecDeque<Instant>,
    bytes: f64,
    as_of: Instant,
}

impl Usage {
    fn advance(&mut self, now: Instant) {
        let passed = now.saturating_duration_since(self.as_of);
        self.bytes /= passed.div_duration_f64(HALF_LIFE).exp2();
        self.as_of += passed;
        while self.counted_until.pop_front_if(|until| *until <= now).is_some() {}
    }
}

impl Quotas {
    /// Counts one more certificate for `caller`, or says when to come back.
    pub fn admit<'a>(
        &'a self,
        caller: &'a Caller,
        disk: Option<Disk>,
        now: Instant,
    ) -> Result<Ticket<'a>, Error> {
        let mut callers = self.0.lock();
        let usage = callers.entry(caller.principal.clone()).or_insert_with(|| Usage {
            counted_until: VecDeque::new(),
            bytes: 0.0,
            as_of: now,
        });
        usage.advance(now);
        // Nobody gets more than it would leave for the others, so the heaviest stops first.
        if let Some(disk) = disk.filter(|disk| disk.is_near_reserve())
            && usage.bytes >= disk.free.saturating_sub(disk.reserve()) as f64
        {
            let limit = if disk.is_in_reserve() { Limit::DiskReserve } else { Limit::DiskShare };
            return Err(Error::Limited { limit, retry_after: DISK_RETRY });
        }
        if let Some(rate) = caller.rate {
            if let Some(excess) = usage.counted_until.len().checked_sub(rate.count) {
                return Err(Error::Limited {
                    limit: Limit::Rate(rate),
                    retry_after: usage.counted_until.get(excess).map_or(DISK_RETRY, |it| *it - now),
                });
            }
            usage.counted_until.push_back(now + rate.period.unsigned_abs());
        }
        Ok(Ticket { quotas: self, caller })
    }

    /// The caller that has lately taken the most room, unless that is too little to matter.
    pub fn heaviest(&self, disk: Disk) -> Option<Principal> {
        let (callers, notable) =
            (self.0.lock(), disk.total.saturating_sub(disk.free) as f64 / 10.0);
        let users = callers.iter().filter(|(_, usage)| usage.bytes > notable);
        users.max_by(|a, b| a.1.bytes.total_cmp(&b.1.bytes)).map(|(user, _)| user.clone())
    }

    pub fn forget_idle(&self, now: Instant) {
        self.0.lock().retain(|_, usage| {
            usage.advance(now);
            usage.bytes > 1000.0 || !usage.counted_until.is_empty()
        });
    }
}

/// One admitted request. It counts toward the rate unless it is refunded, even if the caller hangs up.
pub struct Ticket<'a> {
    quotas: &'a Quotas,
    caller: &'a Caller,
}

impl Ticket<'_> {
    /// Called before the commit, which goes on if the caller hangs up.
    pub fn charge(&self, certificate_bytes: usize) {
        if let Some(usage) = self.quotas.0.lock().get_mut(&self.caller.principal) {
            usage.bytes += certificate_bytes as f64 * AMPLIFICATION;
        }
    }

    /// Retries during an outage must not use up a caller's rate.
    pub fn refund(self) {
        if let Some(usage) = self.quotas.0.lock().get_mut(&self.caller.principal) {
            usage.counted_until.pop_back();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Role;

    const MIB: u64 = 1 << 20;

    fn caller(name: &str, rate: Option<&str>) -> Caller {
        let mut caller = Caller::new(Principal::Token(name.into()), Role::Requester, None);
        caller.rate = rate.map(|rate| rate.parse().unwrap());
        caller
    }

    #[test]
    fn no_period_holds_more_than_the_rate_and_the_wait_is_exact() {
        let (quotas, shop, start) =
            (Quotas::default(), caller("shop", Some("2/60s")), Instant::now());
        let wait_at = |second| match quotas.admit(&shop, None, start + Duration::from_secs(second))
        {
            Err(Error::Limited { retry_after, .. }) => retry_after.as_secs(),
            outcome => outcome.map(|_| 0).unwrap(),
        };
        quotas.admit(&shop, None, start).unwrap().refund();
        assert_eq!([0, 50, 59, 60, 61, 110].map(wait_at), [0, 0, 1, 0, 49, 0]);
    }

    #[test]
    fn floods_stop_short_of_the_reserve_and_leave_room_for_the_next_caller() {
        let (quotas, now) = (Quotas::default(), Instant::now());
        let mut disk = Disk { total: 2048 * MIB, free: 2000 * MIB, used: 0 };
        let mut flood = |name| {
            let flooder = caller(name, None);
            while let Ok(ticket) = quotas.admit(&flooder, Some(disk), now) {
                ticket.charge((MIB as f64 / AMPLIFICATION) as usize);
                disk.free -= MIB;
            }
            (disk.free - disk.reserve()) / MIB
        };
        assert_eq!(["a", "a", "b", "c"].map(&mut flood), [204, 204, 101, 50]);
        assert_eq!(quotas.heaviest(disk), Some(Principal::Token("a".into())));
        let filled_by_others = Disk { total: 100_000 * MIB, ..disk };
        assert_eq!(quotas.heaviest(filled_by_others), None);
    }
}
