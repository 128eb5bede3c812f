//! A bounded number of permits, shared so that no one holder can take them all.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Permits for calls under way. A holder gets one only while it holds fewer than are free, so the
/// first to flood the pool stops at a half, and the second at a quarter.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    permits: Mutex<Permits>,
    freed: Notify,
}

struct Permits {
    free: usize,
    /// By the holder's keyed hash, which saves copying its name for every call.
    held: HashMap<u64, usize>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        let permits = Mutex::new(Permits { free: size, held: HashMap::new() });
        Self(Arc::new(Shared { permits, freed: Notify::new() }))
    }

    pub fn take(&self, holder: impl Hash) -> Option<Permit> {
        let mut permits = self.0.permits.lock();
        let holder = permits.held.hasher().hash_one(holder);
        if permits.held.get(&holder).copied().unwrap_or(0) >= permits.free {
            return None;
        }
        *permits.held.entry(holder).or_default() += 1;
        permits.free -= 1;
        Some(Permit { pool: self.clone(), holder })
    }

    /// Waits for a permit. The caller bounds how many may wait.
    pub async fn turn(&self, holder: impl Hash) -> Permit {
        loop {
            let freed = self.0.freed.notified();
            match self.take(&holder) {
                Some(permit) => return permit,
                None => freed.await,
            }
        }
    }
}

/// Returns to its pool when dropped.
pub struct Permit {
    pool: Pool,
    holder: u64,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut permits = self.pool.0.permits.lock();
        permits.free += 1;
        if let Entry::Occupied(mut held) = permits.held.entry(self.holder) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
        drop(permits);
        self.pool.0.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn flood(pool: &Pool, holder: &str) -> Vec<Permit> {
        std::iter::from_fn(|| pool.take(holder)).collect()
    }

    #[test]
    fn each_flood_leaves_half_of_what_it_found() {
        let pool = Pool::new(64);
        let floods = ["a", "b", "c"].map(|holder| flood(&pool, holder));
        assert_eq!(floods.each_ref().map(Vec::len), [32, 16, 8]);
        assert!(pool.take("d").is_some());
        drop(floods);
        assert!(pool.0.permits.lock().held.is_empty());
        assert_eq!(flood(&pool, "c").len(), 32);
    }

    #[test]
    fn a_newcomer_has_its_turn_before_the_rest_of_a_flood() {
        let pool = Pool::new(2);
        let held = flood(&pool, "a");
        let mut waiting = Box::pin(pool.turn("a"));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(pool.turn("b").now_or_never().is_some());
        drop(held);
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn many_holders_together_stop_at_the_size() {
        let pool = Pool::new(64);
        let permits: Vec<_> = (0..100).filter_map(|holder| pool.take(holder)).collect();
        assert_eq!(permits.len(), 64);
    }
}
