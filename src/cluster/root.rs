//! `service-ca-root`: the cluster's record of which CA it has. Checked and written before any other target.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Cluster;
use super::api::{Api, ApiError};
use super::injection::{BUNDLE, DEFAULT_KEY};
use super::object::{Key, Meta, Resource, annotate, text};
use super::reconcile::{Failure, Kind, Outcome, Target};
use super::recovery;
use super::stamp::Stamp;
use crate::authority::{Error, Published};
use crate::pki::{Bundle, Certificate};
use crate::rotation::Authorities;

pub const NAME: &str = "service-ca-root";
/// The ids of the keys that must never be trusted again, with spaces between them.
const DROPPED_KEYS: &str = "service-ca.dev/dropped-keys";

pub struct Root(pub Cluster);

#[async_trait]
impl Kind for Root {
    fn resource(&self) -> Resource {
        Resource::CONFIG_MAP
    }

    fn name(&self) -> &'static str {
        "RootConfigMap"
    }

    fn reads(&self) -> &'static [Resource] {
        if self.0.settings.recovery_secret { &[Resource::SECRET] } else { &[] }
    }

    fn opens_gate(&self) -> bool {
        true
    }

    fn selects(&self, _: &Meta) -> bool {
        false
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let context = target.context.clone();
        let root = target.object().await?;
        let published = match root.as_ref().and_then(from_root) {
            // The gate is open, so the cluster is known to be ours, whatever a webhook configuration says.
            None if context.gate.state().is_some() => None,
            None => from_webhooks(&context.api, Some(&target.state.authorities.ca_id))
                .await
                .map_err(|error| Failure::retry("ReadFailed", error))?,
            published => published,
        };
        let secret = match self.0.recovery_key() {
            Some(key) => target.get(Resource::SECRET, &key).await,
            None => Ok(None),
        };
        if target.state.restored {
            secret.as_ref().map_err(Clone::clone)?;
        }
        let copy = secret.iter().flatten().find_map(recovery::sealed);
        if let Err(error) = context.ca.check_published(published.as_ref(), copy.as_deref()).await {
            context.gate.close();
            return Err(Failure::retry(
                if matches!(error, Error::Halted(_)) { "Halted" } else { "StoreUnavailable" },
                error,
            ));
        }
        // The check may have read a later state from the store.
        target.state = context.ca.state();
        let saved = async { self.0.save_recovery_copy(target, secret?.as_ref()).await }.await;
        if saved.is_err() && must_wait_for_copy(&target.state.authorities, published.as_ref()) {
            saved.clone()?;
        }
        let written = self.write(target, root.as_ref()).await;
        // A record that cannot be written holds a rotation back like any target, but must not starve the others.
        if written != Err(Failure::Stale) {
            context.gate.open(&Arc::clone(&target.state));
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
        let metadata = json!({"namespace": target.key.namespace, "name": NAME});
        let mut wanted = root.cloned().unwrap_or_else(
            || json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
        );
        json_patch::merge(&mut wanted, &json!({"data": {DEFAULT_KEY: target.state.bundle.pem()}}));
        target.stamp(&target.state.bundle).write(&mut wanted);
        let dropped: Vec<_> =
            target.state.authorities.dropped_keys().iter().map(ToString::to_string).collect();
        annotate(&mut wanted, DROPPED_KEYS, Some(&*dropped.join(" ")).filter(|it| !it.is_empty()));
        match root {
            Some(root) => target.update(Resource::CONFIG_MAP, root, &wanted).await.map(drop),
            None if target.context.gate.is_leader() => {
                Ok(self.0.create_own(Resource::CONFIG_MAP, &wanted).await?)
            }
            None => Err(Failure::Stale),
        }
    }
}

/// A new bundle does, unless it takes a leaked key out: nothing may hold that back.
fn must_wait_for_copy(ours: &Authorities, published: Option<&Published>) -> bool {
    published.is_none_or(|published| {
        (&published.ca_id, published.generation) != (&ours.ca_id, ours.generation)
            && ours.dropped_keys().is_subset(&published.dropped_keys)
    })
}

/// The CA that the cluster shows. Of several on webhook configurations, `ours` is preferred.
pub async fn published(
    api: &Api,
    namespace: &str,
    ours: Option<&str>,
) -> Result<Option<Published>, ApiError> {
    match api
        .get(Resource::CONFIG_MAP, &Key::new(namespace, NAME))
        .await?
        .as_ref()
        .and_then(from_root)
    {
        None => from_webhooks(api, ours).await,
        published => Ok(published),
    }
}

fn from_root(root: &Value) -> Option<Published> {
    let meta = Meta::of(root);
    let Stamp { ca_id, generation, hash } = Stamp::read(&meta)?;
    let dropped_keys = meta.annotation(DROPPED_KEYS).unwrap_or_default().split_whitespace();
    let bundle = parse_bundle(text(root, &format!("/data/{DEFAULT_KEY}")).as_bytes());
    Some(Published {
        source: format!("the ConfigMap {}", Key::of(root)),
        ca_id,
        generation,
        hash,
        bundle,
        dropped_keys: dropped_keys.filter_map(|id| id.parse().ok()).collect(),
    })
}

/// Only administrators can write these, so unlike a ConfigMap's their stamps can be believed.
async fn from_webhooks(api: &Api, ours: Option<&str>) -> Result<Option<Published>, ApiError> {
    let mut stamped = Vec::new();
    for resource in [Resource::VALIDATING_WEBHOOKS, Resource::MUTATING_WEBHOOKS] {
        let mut from = String::new();
        loop {
            let mut page = match api.list(resource, "", &from).await {
                // Then we never stamped one, and a missing permission must not stop the service.
                Err(ApiError::Status { code: 403, .. }) => break,
                page => page?,
            };
            stamped.extend(
                page.take_items().filter_map(|meta| Some((Stamp::read(&meta)?, resource, meta))),
            );
            from = page.metadata.next;
            if from.is_empty() {
                break;
            }
        }
    }
    let best = stamped.into_iter().max_by_key(|(stamp, _, meta)| {
        (Some(&*stamp.ca_id) == ours, meta.annotation(BUNDLE).is_none(), stamp.generation)
    });
    let Some((Stamp { ca_id, generation, hash }, resource, meta)) = best else { return Ok(None) };
    let object = api.get(resource, &meta.key()).await?.unwrap_or_default();
    // A TrustBundle may hold public roots, which must not become ours to trust.
    let pem = super::decode(text(&object, "/webhooks/0/clientConfig/caBundle"))
        .filter(|_| meta.annotation(BUNDLE).is_none());
    let bundle = pem.and_then(|pem| parse_bundle(&pem));
    Ok(Some(Published {
        source: format!("the {} {}", resource.kind, meta.name),
        ca_id,
        generation,
        hash,
        bundle,
        dropped_keys: Default::default(),
    }))
}

fn parse_bundle(pem: &[u8]) -> Option<Bundle> {
    Certificate::parse_all(pem).ok().map(Bundle::new)
}
