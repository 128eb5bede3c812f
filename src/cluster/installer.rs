//! Creates what the service needs and does not find: its namespace, its seal key and the TrustBundle CRD.

use std::time::Duration;

use serde_json::{Value, json};

use super::api::ApiError;
use super::context::Context;
use super::object::{Key, Resource, text};
use super::{Cluster, Error, backoff, decode, encode};
use crate::pki::SealKey;

const SEAL_SECRET: &str = "service-ca-seal";
const SEAL_KEY: &str = "seal.key";

impl Cluster {
    /// The key in the Secret `service-ca-seal`. A missing one is made only if `create` is set and the installer is on.
    pub async fn seal_key(&self, create: bool) -> Result<Option<SealKey>, Error> {
        let key = Key::new(self.namespace(), SEAL_SECRET);
        let mut secret = self.api.get(Resource::SECRET, &key).await?;
        if secret.is_none() && create && self.settings.installer {
            let text = SealKey::generate()?.to_text();
            let new = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"namespace": key.namespace, "name": key.name},
                "data": {SEAL_KEY: encode(text.as_bytes())},
                // A CA does not survive an edit of its seal key.
                "immutable": true,
            });
            match self.create_own(Resource::SECRET, &new).await {
                Ok(()) => tracing::info!(
                    "created the Secret {key}; the store cannot be opened without it"
                ),
                // Another replica was first.
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
            secret = self.api.get(Resource::SECRET, &key).await?;
        }
        let Some(secret) = secret else { return Ok(None) };
        let bytes = zeroize::Zeroizing::new(
            decode(text(&secret, &format!("/data/{SEAL_KEY}"))).unwrap_or_default(),
        );
        SealKey::parse(&bytes)
            .map(Some)
            .map_err(|cause| Error::SealSecret { secret: key.to_string(), cause })
    }

    /// Creates an object in our namespace, and the namespace if it is missing.
    pub(super) async fn create_own(
        &self,
        resource: Resource,
        object: &Value,
    ) -> Result<(), ApiError> {
        match self.api.create(resource, object).await {
            Err(error) if error.is_not_found() && self.settings.installer => {
                let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace()}});
                match self.api.create(Resource::NAMESPACE, &namespace).await {
                    Ok(_) => tracing::info!("created the namespace {}", self.namespace()),
                    Err(error) if error.is_conflict() => {}
                    Err(error) => return Err(error),
                }
                self.api.create(resource, object).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}

/// Creates or upgrades a CRD, once a term: were it recreated whenever it goes, nobody could uninstall us.
pub async fn install_crd(context: Context, crd: Value) {
    if !context.settings.installer {
        // The watch of its resource warns if it is missing.
        return;
    }
    let key = Key::of(&crd);
    for failures in 0.. {
        context.gate.opened().await;
        let problem = ensure_crd(&context, &key, &crd)
            .await
            .err()
            .map(|error| format!("cannot install the CustomResourceDefinition {key}: {error}"));
        context.reports.set_problem("Installer", problem.clone());
        let Some(problem) = problem else { return };
        if failures == 0 {
            tracing::warn!("{problem}");
        }
        tokio::time::sleep(backoff(Duration::from_secs(1), Duration::from_secs(60), failures))
            .await;
    }
}

async fn ensure_crd(context: &Context, key: &Key, crd: &Value) -> Result<(), ApiError> {
    let found = context.api.get(Resource::CRD, key).await?;
    match found {
        _ if !context.gate.is_leader() => return Err(ApiError::Stalled),
        Some(found) if contains(&found["spec"], &crd["spec"]) => return Ok(()),
        Some(found) => {
            let operations = vec![json!({"op": "replace", "path": "/spec", "value": crd["spec"]})];
            context
                .api
                .patch(
                    Resource::CRD,
                    key,
                    "",
                    text(&found, "/metadata/resourceVersion"),
                    operations,
                )
                .await?
        }
        None => context.api.create(Resource::CRD, crd).await?,
    };
    tracing::info!("installed the CustomResourceDefinition {key}");
    Ok(())
}

/// Whether `found` says all that `wanted` does. The API server adds defaults, and leaves out what is empty.
fn contains(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, wanted)| contains(&found[name], wanted))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len()
                && found.iter().zip(wanted).all(|(found, wanted)| contains(found, wanted))
        }
        (Value::Number(found), Value::Number(wanted)) => found.as_f64() == wanted.as_f64(),
        (Value::Null, _) => {
            [Value::Null, json!([]), json!(""), json!(false), json!(0)].contains(wanted)
        }
        _ => found == wanted,
    }
}
