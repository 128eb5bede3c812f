//! A bounded number of places, shared so that no one holder can take them all.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::{BuildHasher, Hash},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

/// Places for calls under way. A holder gets one only while it holds fewer than are free, so the
/// first to flood the pool stops at a half, and the second at a quarter.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    places: Mutex<Places>,
    freed: Notify,
}

struct Places {
    free: usize,
    /// By the holder's keyed hash, which saves copying its name for every call.
    held: HashMap<u64, usize>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        let places = Mutex::new(Places { free: size, held: HashMap::new() });
        Self(Arc::new(Shared { places, freed: Notify::new() }))
    }

    pub fn take(&self, holder: impl Hash) -> Option<Place> {
        let mut places = self.places();
        let holder = places.held.hasher().hash_one(holder);
        if places.held.get(&holder).copied().unwrap_or(0) >= places.free {
            return None;
        }
        *places.held.entry(holder).or_default() += 1;
        places.free -= 1;
        Some(Place { pool: self.clone(), holder })
    }

    /// Waits for a place. The caller bounds how many may wait.
    pub async fn turn(&self, holder: impl Hash) -> Place {
        loop {
            let freed = self.0.freed.notified();
            match self.take(&holder) {
                Some(place) => return place,
                None => freed.await,
            }
        }
    }

    fn places(&self) -> MutexGuard<'_, Places> {
        self.0.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns to its pool when dropped.
pub struct Place {
    pool: Pool,
    holder: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.pool.places();
        places.free += 1;
        if let Entry::Occupied(mut held) = places.held.entry(self.holder) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
        drop(places);
        self.pool.0.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn flood(pool: &Pool, holder: &str) -> Vec<Place> {
        std::iter::from_fn(|| pool.take(holder)).collect()
    }

    #[test]
    fn each_flood_leaves_half_of_what_it_found() {
        let pool = Pool::new(64);
        let floods = ["a", "b", "c"].map(|holder| flood(&pool, holder));
        assert_eq!(floods.each_ref().map(Vec::len), [32, 16, 8]);
        assert!(pool.take("d").is_some());
        drop(floods);
        assert!(pool.places().held.is_empty());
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
        let places: Vec<_> = (0..100).filter_map(|holder| pool.take(holder)).collect();
        assert_eq!(places.len(), 64);
    }
}
