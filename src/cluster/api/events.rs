//! Kubernetes Events, sent aside so that they never hold a reconcile up.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Api, Key, Resource, Tenure};

#[derive(Clone)]
pub struct Events(mpsc::Sender<Box<Event>>);

pub struct Outbox(mpsc::Receiver<Box<Event>>);

#[derive(Clone, Copy, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

/// Beyond this many unsent Events, new ones reach only the log.
const BACKLOG: usize = 4096;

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
        (Self(sender), Outbox(receiver))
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
        let _ = self.0.try_send(Box::new(Event {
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
        while let Some(event) = self.0.recv().await {
            if tenure.holds() {
                let failure = api.create(Resource::EVENT, &event.to_json()).await.err();
                let failure = failure.map(|error| format!("cannot record an Event: {error}"));
                failure.iter().for_each(|failure| tracing::warn!("{failure}"));
                report(failure);
            }
        }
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
