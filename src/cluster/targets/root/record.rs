//! Reads which CA the cluster has.

use serde_json::Value;

use crate::ca::ClusterCa;
use crate::cluster::api::{Api, ApiError, Key, Meta, OwnNamespace, Resource, decode, text};
use crate::cluster::reconcile::Stamp;
use crate::cluster::targets::injection::{BUNDLE, DEFAULT_KEY, ROOT_CONFIG_MAP};
use crate::pki::{Bundle, Certificate};

/// The ids of the keys that must never be trusted again, with spaces between them.
pub const DROPPED_KEYS: &str = "service-ca.dev/dropped-keys";

/// The CA that the cluster shows. Of several on webhook configurations, `ours` is preferred.
pub async fn current_ca(
    own: &OwnNamespace,
    ours: Option<&str>,
) -> Result<Option<ClusterCa>, ApiError> {
    let root = own.api.get(Resource::CONFIG_MAP, &own.key(ROOT_CONFIG_MAP)).await?;
    match root.as_ref().and_then(from_root) {
        None => from_webhooks(&own.api, ours).await,
        found => Ok(found),
    }
}

pub fn from_root(root: &Value) -> Option<ClusterCa> {
    let meta = Meta::of(root);
    let Stamp { ca_id, generation, hash } = Stamp::read(&meta)?;
    let dropped_keys = meta.annotation(DROPPED_KEYS).unwrap_or_default().split_whitespace();
    let bundle = parse_bundle(text(root, &format!("/data/{DEFAULT_KEY}")).as_bytes());
    Some(ClusterCa {
        source: format!("the ConfigMap {}", Key::of(root)),
        ca_id,
        generation,
        hash,
        bundle,
        dropped_keys: dropped_keys.filter_map(|id| id.parse().ok()).collect(),
    })
}

/// Only administrators can write these, so unlike a ConfigMap's their stamps can be believed.
pub async fn from_webhooks(api: &Api, ours: Option<&str>) -> Result<Option<ClusterCa>, ApiError> {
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
    let pem = decode(text(&object, "/webhooks/0/clientConfig/caBundle"))
        .filter(|_| meta.annotation(BUNDLE).is_none());
    let bundle = pem.and_then(|pem| parse_bundle(&pem));
    Ok(Some(ClusterCa {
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
