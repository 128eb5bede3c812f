//! `service-ca-recovery`: the Secret that holds a sealed copy of what cannot be made again.

use serde_json::{Value, json};

use super::object::{Key, Resource, text};
use super::reconcile::{Failure, Target};
use super::{Cluster, Error, decode, encode};

const NAME: &str = "service-ca-recovery";
const DATA_KEY: &str = "authorities.sealed";

impl Cluster {
    /// The sealed copy, if the feature is on and there is one.
    pub async fn recovery_copy(&self) -> Result<Option<Vec<u8>>, Error> {
        let Some(key) = self.recovery_key() else { return Ok(None) };
        Ok(self.api.get(Resource::SECRET, &key).await?.as_ref().and_then(sealed))
    }

    pub(super) fn recovery_key(&self) -> Option<Key> {
        self.settings.recovery_secret.then(|| Key::new(self.namespace(), NAME))
    }

    /// Brings the Secret, as it was read, up to the target's state.
    pub(super) async fn save_recovery_copy(
        &self,
        target: &mut Target,
        secret: Option<&Value>,
    ) -> Result<(), Failure> {
        let Some(key) = self.recovery_key() else { return Ok(()) };
        let copy =
            target.context.ca.recovery_copy(&target.state, secret.and_then(sealed).as_deref());
        let copy = copy.map_err(|error| Failure::retry("InternalError", error))?;
        let metadata = json!({"namespace": key.namespace, "name": key.name});
        let new = || json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        let mut wanted = secret.cloned().unwrap_or_else(new);
        json_patch::merge(&mut wanted, &json!({"data": {DATA_KEY: encode(&copy)}}));
        let written = match secret {
            Some(secret) => target.update(Resource::SECRET, secret, &wanted).await.map(drop),
            None if target.context.gate.is_leader() => {
                self.create_own(Resource::SECRET, &wanted).await.map_err(Into::into)
            }
            None => Err(Failure::Stale),
        };
        written.map_err(|failure| match failure {
            Failure::Retry { reason, message } => {
                Failure::retry(reason, format!("new bundles wait for the Secret {key}: {message}"))
            }
            other => other,
        })
    }
}

pub fn sealed(secret: &Value) -> Option<Vec<u8>> {
    decode(text(secret, &format!("/data/{DATA_KEY}"))).filter(|copy| !copy.is_empty())
}
