//! Kubernetes Events, sent aside so that they never hold a reconcile up.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Api, Key, Resource, Tenure};

#[derive(Clone)]
pub struct Events {
    sender: mpsc::Sender<Box<Event>>,
    unsent: Unsent,
}

pub struct Outbox {
    receiver: mpsc::Receiver<Box<Event>>,
    unsent: Unsent,
}

/// How many wait, by namespace.
type Unsent = Arc<Mutex<HashMap<String, usize>>>;

#[derive(Clone, Copy, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

/// Beyond this many unsent Events, new ones reach only the log.
const BACKLOG: usize = 4096;
/// So that one tenant's cannot crowd out the others'.
const BACKLOG_OF_NAMESPACE: usize = BACKLOG / 4;

struct Event {
    resource: Resource,
    key: Key,
    uid: String,
    severity: Severity,
    reason: String,
    message: String,
    time: Timestamp,
}

impl Events {
    pub fn new() -> (Self, Outbox) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let unsent = Unsent::default();
        (Self { sender, unsent: unsent.clone() }, Outbox { receiver, unsent })
    }

    pub fn record(
        &self,
        resource: Resource,
        key: &Key,
        uid: &str,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        match severity {
            Severity::Normal => {
                tracing::info!(kind = resource.kind, object = %key, reason, "{message}")
            }
            Severity::Warning => {
                tracing::warn!(kind = resource.kind, object = %key, reason, "{message}")
            }
        }
        let Ok(slot) = self.sender.try_reserve() else { return };
        let mut unsent = self.unsent.lock();
        let waiting = unsent.entry(key.namespace.clone()).or_default();
        if *waiting == BACKLOG_OF_NAMESPACE {
            return;
        }
        *waiting += 1;
        slot.send(Box::new(Event {
            resource,
            key: key.clone(),
            uid: uid.into(),
            severity,
            reason: reason.into(),
            message: message.into(),
            time: Timestamp::now(),
        }));
    }
}

impl Outbox {
    /// Sends for ever, and one at a time, so that in a burst the writes that pods wait for go first.
    /// `report` hears after each Event whether it failed.
    pub async fn send(mut self, api: &Api, tenure: &Tenure, report: &impl Fn(Option<String>)) {
        while let Some(event) = self.next().await {
            if tenure.holds() {
                let failure = api.create(Resource::EVENT, &event.to_json()).await.err();
                let failure = failure.map(|error| format!("cannot record an Event: {error}"));
                failure.iter().for_each(|failure| tracing::warn!("{failure}"));
                report(failure);
            }
        }
    }

    async fn next(&mut self) -> Option<Box<Event>> {
        let event = self.receiver.recv().await?;
        let mut unsent = self.unsent.lock();
        if let Some((namespace, waiting @ 2..)) = unsent.remove_entry(&event.key.namespace) {
            unsent.insert(namespace, waiting - 1);
        }
        Some(event)
    }
}

impl Event {
    fn to_json(&self) -> Value {
        let Self { resource, key, uid, severity, reason, message, time } = self;
        let time = format!("{time:.0}");
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "service-ca-", "namespace": if resource.namespaced { &key.namespace } else { "default" }},
            "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, "namespace": key.namespace, "name": key.name, "uid": uid},
            "type": severity,
            "reason": reason,
            "message": message,
            "source": {"component": "service-ca"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_namespace_that_floods_leaves_room_for_others_and_gets_its_own_back() {
        let (events, mut outbox) = Events::new();
        let record = |namespace: &str| {
            events.record(Resource::POD, &Key::new(namespace, "a"), "", Severity::Normal, "", "")
        };
        for _ in 0..2 {
            (0..2 * BACKLOG).for_each(|_| record("loud"));
            record("calm");
            let sent = Vec::from_iter(std::iter::from_fn(|| outbox.next().now_or_never()?));
            assert_eq!(sent.len(), BACKLOG_OF_NAMESPACE + 1);
            assert_eq!(sent.last().unwrap().key.namespace, "calm");
        }
    }
}
