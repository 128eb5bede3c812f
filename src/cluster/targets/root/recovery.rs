//! `service-ca-recovery`: the Secret that holds a sealed copy of what cannot be made again.

use serde_json::{Value, json};

use crate::cluster::Settings;
use crate::cluster::api::{ApiError, Key, OwnNamespace, Resource, decode, encode, text};
use crate::cluster::reconcile::{Failure, Target};

const NAME: &str = "service-ca-recovery";
const DATA_KEY: &str = "authorities.sealed";

/// `None` unless the feature is on.
pub fn key(own: &OwnNamespace, settings: &Settings) -> Option<Key> {
    settings.recovery_secret.then(|| own.key(NAME))
}

pub async fn recovery_copy(
    own: &OwnNamespace,
    settings: &Settings,
) -> Result<Option<Vec<u8>>, ApiError> {
    let Some(key) = key(own, settings) else { return Ok(None) };
    Ok(own.api.get(Resource::SECRET, &key).await?.as_ref().and_then(sealed))
}

/// Brings the Secret, as it was read, up to the target's state.
pub async fn save(target: &mut Target, key: &Key, secret: Option<&Value>) -> Result<(), Failure> {
    let earlier = secret.and_then(sealed);
    let copy = target.context.ca.guard.recovery_copy(&target.state, earlier.as_deref());
    let copy = copy.map_err(|error| Failure::retry("InternalError", error))?;
    let metadata = json!({"namespace": key.namespace, "name": key.name});
    let new = || json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    let mut wanted = secret.cloned().unwrap_or_else(new);
    json_patch::merge(&mut wanted, &json!({"data": {DATA_KEY: encode(&copy)}}));
    let written = target.put_own(Resource::SECRET, secret, &wanted).await;
    written.map_err(|failure| match failure {
        Failure::Retry { reason, message } => {
            Failure::retry(reason, format!("new bundles wait for the Secret {key}: {message}"))
        }
        other => other,
    })
}

pub fn sealed(secret: &Value) -> Option<Vec<u8>> {
    decode(text(secret, &format!("/data/{DATA_KEY}"))).filter(|copy| !copy.is_empty())
}
