//! Chooses the one replica that publishes.
//!
//! kube-lease-manager would not do. It compares the holder's wall clock with ours, and tells who
//! leads but not until when, so a leader that wakes from a pause would go on writing.

use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::client::within;
use super::{ApiError, Key, OwnNamespace, Resource, text};

pub struct Lease {
    namespace: OwnNamespace,
    key: Key,
    identity: String,
    /// The version of the Lease as last seen, and since when. Expiry is judged by our clock alone.
    seen: Option<(String, Instant)>,
}

/// Until when we may write. Without an election, always.
#[derive(Clone, Default)]
pub struct Tenure(Option<Arc<Mutex<Instant>>>);

/// How long others wait for a silent leader.
const DURATION: Duration = Duration::from_secs(15);
/// How long the leader trusts a renewal, from before it was sent. The rest is for writes under way.
const TENURE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const ASK_EVERY: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);

impl Tenure {
    /// Asked before each write, so that a process that wakes from a pause writes nothing.
    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.lock())
    }
}

impl Lease {
    pub fn new(namespace: OwnNamespace, identity: String) -> Self {
        Self { key: namespace.key("service-ca"), namespace, identity, seen: None }
    }

    pub async fn acquire(&mut self) -> Tenure {
        let mut last_error = None;
        loop {
            let asked = Instant::now();
            match within(CALL_TIMEOUT, self.claim()).await {
                Ok(true) => return Tenure(Some(Arc::new(Mutex::new(asked + TENURE)))),
                Err(error) if !error.is_conflict() => {
                    let error = Some(error.to_string());
                    if let Some(cause) = error.as_ref().filter(|_| error != last_error) {
                        tracing::warn!(
                            "cannot take part in the election by the Lease {}: {cause}",
                            self.key
                        );
                    }
                    last_error = error;
                }
                _ => last_error = None,
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Renews, and returns once the tenure is over.
    pub async fn keep(&mut self, tenure: &Tenure) {
        let Some(until) = &tenure.0 else { return };
        loop {
            let deadline = *until.lock();
            let renewal = timeout_at(deadline, async {
                sleep(RENEW_EVERY).await;
                (Instant::now(), within(CALL_TIMEOUT, self.claim()).await)
            });
            match renewal.await {
                Ok((asked, Ok(true))) if tenure.holds() => *until.lock() = asked + TENURE,
                Ok((_, Err(error))) => {
                    tracing::warn!("cannot renew the Lease {}: {error}", self.key)
                }
                _ => break,
            }
        }
        *until.lock() = Instant::now();
    }

    /// Lets the next replica take over without waiting.
    pub async fn release(&self) {
        let release = async || match self.namespace.api.get(Resource::LEASE, &self.key).await? {
            Some(lease) if text(&lease, "/spec/holderIdentity") == self.identity => {
                self.write(&lease, json!({"leaseTransitions": lease["spec"]["leaseTransitions"]}))
                    .await
            }
            _ => Ok(()),
        };
        let released = within(CALL_TIMEOUT / 2, async {
            match release().await {
                // A renewal that was under way has landed in between.
                Err(error) if error.is_conflict() => release().await,
                result => result,
            }
        });
        if let Err(error) = released.await {
            tracing::warn!("cannot release the Lease {}: {error}", self.key);
        }
    }

    /// Takes or renews the Lease, unless another replica holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let now = format!("{:.6}", Timestamp::now());
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION.as_secs(),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": 0,
        });
        let found = self.namespace.api.get(Resource::LEASE, &self.key).await?;
        let Some(lease) = found else {
            let metadata = json!({"namespace": self.key.namespace, "name": self.key.name});
            let lease = json!({"apiVersion": Resource::LEASE.api_version, "kind": "Lease", "metadata": metadata, "spec": spec});
            return self.namespace.create(Resource::LEASE, &lease).await.map(|()| true);
        };
        let version = text(&lease, "/metadata/resourceVersion");
        self.seen.take_if(|(seen, _)| seen != version);
        let silent_for =
            self.seen.get_or_insert_with(|| (version.into(), Instant::now())).1.elapsed();
        let transitions = lease["spec"]["leaseTransitions"].as_i64().unwrap_or(0);
        match text(&lease, "/spec/holderIdentity") {
            holder if holder == self.identity => {
                spec["acquireTime"] = lease["spec"]["acquireTime"].clone();
                spec["leaseTransitions"] = transitions.into();
            }
            holder if holder.is_empty() || silent_for >= DURATION => {
                spec["leaseTransitions"] = ((transitions + 1) % i64::from(i32::MAX)).into()
            }
            _ => return Ok(false),
        }
        self.write(&lease, spec).await.map(|()| true)
    }

    async fn write(&self, lease: &Value, spec: Value) -> Result<(), ApiError> {
        let operations = vec![json!({"op": "add", "path": "/spec", "value": spec})];
        self.namespace
            .api
            .patch(
                Resource::LEASE,
                &self.key,
                "",
                text(lease, "/metadata/resourceVersion"),
                operations,
            )
            .await
            .map(drop)
    }
}
