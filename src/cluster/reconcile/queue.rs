//! The order in which targets get their turn.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::cluster::api::Key;

/// Holds each key once. Urgent keys go first, so that a new object never waits behind a fan-out.
#[derive(Default)]
pub struct Queue {
    waiting: HashMap<Key, Priority>,
    urgent: VecDeque<Key>,
    routine: VecDeque<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Routine,
    Urgent,
}

impl Queue {
    pub fn push(&mut self, key: &Key, priority: Priority) {
        if self.waiting.get(key) < Some(&priority) {
            self.waiting.insert(key.clone(), priority);
            self.line(priority).push_back(key.clone());
        }
    }

    pub fn pop(&mut self, priority: Priority) -> Option<Key> {
        while let Some(key) = self.line(priority).pop_front() {
            // A key that was promoted or removed leaves its old place behind.
            if self.waiting.get(&key) == Some(&priority) {
                self.waiting.remove(&key);
                return Some(key);
            }
        }
        None
    }

    pub fn remove(&mut self, key: &Key) {
        self.waiting.remove(key);
    }

    fn line(&mut self, priority: Priority) -> &mut VecDeque<Key> {
        match priority {
            Priority::Routine => &mut self.routine,
            Priority::Urgent => &mut self.urgent,
        }
    }
}

/// At most one alarm for each key, on the clock `T`.
pub struct Alarms<T> {
    by_key: HashMap<Key, T>,
    by_time: BTreeSet<(T, Key)>,
}

impl<T> Default for Alarms<T> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), by_time: BTreeSet::new() }
    }
}

impl<T: Copy + Ord> Alarms<T> {
    pub fn set(&mut self, key: &Key, at: T) {
        self.cancel(key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key.clone()));
    }

    pub fn cancel(&mut self, key: &Key) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub fn next(&self) -> Option<T> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: T) -> Option<Key> {
        self.next().filter(|at| *at <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promoted_key_gets_one_turn() {
        let (mut queue, a, b) = (Queue::default(), Key::cluster("a"), Key::cluster("b"));
        for (key, priority) in [
            (&a, Priority::Routine),
            (&b, Priority::Routine),
            (&b, Priority::Urgent),
            (&b, Priority::Routine),
        ] {
            queue.push(key, priority);
        }
        assert_eq!(queue.pop(Priority::Urgent), Some(b));
        assert_eq!(queue.pop(Priority::Routine), Some(a));
        assert_eq!(queue.pop(Priority::Routine), None);
    }

    #[test]
    fn an_alarm_replaces_the_one_before() {
        let (mut alarms, key) = (Alarms::default(), Key::cluster("a"));
        alarms.set(&key, 1);
        alarms.set(&key, 5);
        assert_eq!(alarms.pop_due(4), None);
        assert_eq!(alarms.pop_due(5), Some(key));
        assert_eq!(alarms.next(), None);
    }
}
