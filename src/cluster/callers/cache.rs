//! Remembers the API server's answers briefly, and within a bound.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

/// Keyed by a hash, so that no token stays in memory.
pub struct Cache<T>(Mutex<HashMap<[u8; 32], Entry<T>>>);

struct Entry<T> {
    made: Instant,
    answer: Arc<OnceCell<T>>,
}

/// How long a deleted pod or a withdrawn right goes on working. The API server keeps a token's
/// review as long.
const LIFETIME: Duration = Duration::from_secs(10);
/// A few megabytes, and more callers than the API server can review within [`LIFETIME`].
const CAPACITY: usize = 4096;

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The remembered answer, or else that of `ask`. Callers that come together share one. An error
    /// is not kept.
    pub async fn answer<E>(
        &self,
        key: [u8; 32],
        ask: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.cell(key).get_or_try_init(|| ask).await.cloned()
    }

    fn cell(&self, key: [u8; 32]) -> Arc<OnceCell<T>> {
        let mut entries = self.0.lock();
        if let Some(entry) = entries.get(&key).filter(|entry| entry.made.elapsed() < LIFETIME) {
            return Arc::clone(&entry.answer);
        }
        if entries.len() >= CAPACITY {
            entries.clear();
        }
        let answer = Arc::default();
        entries.insert(key, Entry { made: Instant::now(), answer: Arc::clone(&answer) });
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::sha256;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_kept_briefly_and_an_error_not_at_all() {
        let cache = Cache::new();
        let ask = |answer: Result<u8, &'static str>| cache.answer([0; 32], async move { answer });
        assert_eq!(ask(Err("away")).await, Err("away"));
        assert_eq!(ask(Ok(1)).await, Ok(1));
        assert_eq!(ask(Ok(2)).await, Ok(1));
        tokio::time::advance(LIFETIME).await;
        assert_eq!(ask(Ok(3)).await, Ok(3));
    }

    #[test]
    fn a_flood_of_keys_stays_within_the_bound() {
        let cache = Cache::<u8>::new();
        for number in 0..3 * CAPACITY {
            cache.cell(sha256(&number.to_be_bytes()));
            assert!(cache.0.lock().len() <= CAPACITY);
        }
    }
}
