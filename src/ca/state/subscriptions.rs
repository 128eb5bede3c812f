//! Wakes those who asked about one key, however many others are waiting.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

type Callback = Arc<dyn Fn() + Send + Sync>;

pub struct Subscriptions<K>(Arc<Shared<K>>);

struct Shared<K> {
    /// The callbacks of each key, by a number that is unique among them.
    callbacks: Mutex<HashMap<K, BTreeMap<u64, Callback>>>,
    keys_changed: Notify,
}

impl<K: Copy + Eq + Hash> Subscriptions<K> {
    pub fn new() -> Self {
        Self(Arc::new(Shared { callbacks: Mutex::default(), keys_changed: Notify::new() }))
    }

    /// Has `wake`, which must not block, called for `key` until the result is dropped.
    pub fn subscribe(&self, key: K, wake: impl Fn() + Send + Sync + 'static) -> Subscription<K> {
        let mut callbacks = self.0.callbacks.lock();
        let callbacks = callbacks.entry(key).or_default();
        let number = callbacks.last_key_value().map_or(0, |(last, _)| last + 1);
        callbacks.insert(number, Arc::new(wake));
        self.0.keys_changed.notify_one();
        Subscription { shared: self.0.clone(), key, number }
    }

    pub fn wake(&self, key: K) {
        // Called outside the lock, so that a callback may subscribe or unsubscribe.
        let callbacks = self.0.callbacks.lock().get(&key).cloned();
        callbacks.into_iter().flatten().for_each(|(_, wake)| wake());
    }

    pub fn keys(&self) -> Vec<K> {
        self.0.callbacks.lock().keys().copied().collect()
    }

    pub async fn keys_changed(&self) {
        self.0.keys_changed.notified().await;
    }
}

pub struct Subscription<K: Eq + Hash> {
    shared: Arc<Shared<K>>,
    key: K,
    number: u64,
}

impl<K: Eq + Hash> Drop for Subscription<K> {
    fn drop(&mut self) {
        let mut all = self.shared.callbacks.lock();
        let Some(callbacks) = all.get_mut(&self.key) else { return };
        callbacks.remove(&self.number);
        if callbacks.is_empty() {
            all.remove(&self.key);
            self.shared.keys_changed.notify_one();
        }
    }
}
