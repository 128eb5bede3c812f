//! Kubernetes Events, sent aside so that they never hold a reconcile up.

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Api, Key, Resource, Tenure};

#[derive(Clone)]
pub struct Events(mpsc::Sender<Value>);

pub struct Outbox(mpsc::Receiver<Value>);

#[derive(Clone, Copy, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

/// Beyond this many unsent Events, new ones reach only the log.
const BACKLOG: usize = 512;
const IN_FLIGHT: usize = 4;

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
        let now = format!("{:.0}", Timestamp::now());
        let _ = self.0.try_send(json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "service-ca-", "namespace": if resource.namespaced { &key.namespace } else { "default" }},
            "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, "namespace": key.namespace, "name": key.name, "uid": uid},
            "type": severity,
            "reason": reason,
            "message": message,
            "source": {"component": "service-ca"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }));
    }
}

impl Outbox {
    /// Sends for ever. `report` hears after each Event whether it failed.
    pub async fn send(self, api: &Api, tenure: &Tenure, report: &impl Fn(Option<String>)) {
        let send = move |event: Value| async move {
            if !tenure.holds() {
                return;
            }
            let failure = api.create(Resource::EVENT, &event).await.err();
            let failure = failure.map(|error| format!("cannot record an Event: {error}"));
            failure.iter().for_each(|failure| tracing::warn!("{failure}"));
            report(failure);
        };
        ReceiverStream::new(self.0).for_each_concurrent(IN_FLIGHT, send).await;
    }
}
