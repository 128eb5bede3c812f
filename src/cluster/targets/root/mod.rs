//! `service-ca-root`: the cluster's record of which CA it has. Checked and written before any other target.

mod record;
mod recovery;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub use self::record::current_ca;
use self::record::{DROPPED_KEYS, from_root, from_webhooks};
pub use self::recovery::recovery_copy;
use super::injection::{DEFAULT_KEY, ROOT_CONFIG_MAP};
use crate::ca::{ClusterCa, Error};
use crate::cluster::api::{Key, Meta, Resource, annotate};
use crate::cluster::reconcile::{Context, Controller, Failure, Kind, Outcome, Target};
use crate::rotation::Authorities;

pub fn start(context: &Context) {
    let root = Root { recovery_secret: recovery::key(&context.own, &context.settings) };
    Controller::start_wanting(context, root).want([context.own.key(ROOT_CONFIG_MAP)].into());
}

struct Root {
    recovery_secret: Option<Key>,
}

#[async_trait]
impl Kind for Root {
    fn resource(&self) -> Resource {
        Resource::CONFIG_MAP
    }

    fn name(&self) -> &'static str {
        "RootConfigMap"
    }

    fn reads(&self) -> &'static [Resource] {
        if self.recovery_secret.is_some() { &[Resource::SECRET] } else { &[] }
    }

    fn opens_guard(&self) -> bool {
        true
    }

    fn selects(&self, _: &Meta) -> bool {
        false
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let context = target.context.clone();
        let root = target.object().await?;
        let published = match root.as_ref().and_then(from_root) {
            // The write guard is open, so the cluster is known to be ours, whatever a webhook configuration says.
            None if context.guard.state().is_some() => None,
            None => from_webhooks(&context.api, Some(&target.state.authorities.ca_id))
                .await
                .map_err(|error| Failure::retry("ReadFailed", error))?,
            published => published,
        };
        let secret = match &self.recovery_secret {
            Some(key) => target.get(Resource::SECRET, key).await,
            None => Ok(None),
        };
        if target.state.restored {
            secret.as_ref().map_err(Clone::clone)?;
        }
        let copy = secret.iter().flatten().find_map(recovery::sealed);
        if let Err(error) = context.ca.guard.compare(published.as_ref(), copy.as_deref()).await {
            context.guard.close();
            return Err(Failure::retry(
                if matches!(error, Error::Halted(_)) { "Halted" } else { "StoreUnavailable" },
                error,
            ));
        }
        // The check may have read a later state from the store.
        target.state = context.ca.mirror.state();
        let saved = match (&self.recovery_secret, secret) {
            (Some(key), Ok(secret)) => recovery::save(target, key, secret.as_ref()).await,
            (_, unread) => unread.map(drop),
        };
        if saved.is_err() && must_wait_for_copy(&target.state.authorities, published.as_ref()) {
            saved.clone()?;
        }
        let written = self.write(target, root.as_ref()).await;
        // A record that cannot be written holds a rotation back like any target, but must not starve the others.
        if written != Err(Failure::Stale) {
            context.guard.open(&Arc::clone(&target.state));
        }
        written.and(saved)?;
        // Where the watch is forbidden, nothing else would notice a change.
        let unwatched = context.watches.problem(Resource::CONFIG_MAP).is_some();
        Ok(Outcome::Until(
            Timestamp::now()
                + if unwatched {
                    SignedDuration::from_secs(10)
                } else {
                    SignedDuration::from_mins(5)
                },
        ))
    }
}

impl Root {
    async fn write(&self, target: &mut Target, root: Option<&Value>) -> Result<(), Failure> {
        let metadata = json!({"namespace": target.key.namespace, "name": target.key.name});
        let mut wanted = root.cloned().unwrap_or_else(
            || json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
        );
        json_patch::merge(&mut wanted, &json!({"data": {DEFAULT_KEY: target.state.bundle.pem()}}));
        target.stamp(&target.state.bundle).write(&mut wanted);
        let dropped: Vec<_> =
            target.state.authorities.dropped_keys().iter().map(ToString::to_string).collect();
        annotate(&mut wanted, DROPPED_KEYS, Some(&*dropped.join(" ")).filter(|it| !it.is_empty()));
        target.put_own(Resource::CONFIG_MAP, root, &wanted).await
    }
}

/// A new bundle does, unless it takes a leaked key out: nothing may hold that back.
fn must_wait_for_copy(ours: &Authorities, published: Option<&ClusterCa>) -> bool {
    published.is_none_or(|published| {
        (&published.ca_id, published.generation) != (&ours.ca_id, ours.generation)
            && ours.dropped_keys().is_subset(&published.dropped_keys)
    })
}
