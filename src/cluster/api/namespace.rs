//! The namespace of the service's own objects, its seal key among them.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::connect::connect;
use super::{Api, ApiError, Error, Key, Resource, decode, encode, segment, text};
use crate::pki::SealKey;

const SEAL_SECRET: &str = "service-ca-seal";
const SEAL_KEY: &str = "seal.key";

#[derive(Clone)]
pub struct OwnNamespace {
    pub(in crate::cluster) api: Api,
    name: Arc<str>,
    in_pod: bool,
    /// Whether we may create it, and the seal key.
    installer: bool,
}

impl OwnNamespace {
    /// `None` without a kubeconfig, outside a pod. The default name is the pod's namespace.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        name: Option<String>,
        installer: bool,
    ) -> Result<Option<Self>, Error> {
        let Some(client) = connect(kubeconfig).await? else { return Ok(None) };
        let in_pod = kubeconfig.is_none();
        let default = if in_pod { client.default_namespace().trim() } else { "service-ca" };
        let name = segment(name.as_deref().unwrap_or(default))?.into();
        Ok(Some(Self { api: Api::new(client), name, in_pod, installer }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn in_pod(&self) -> bool {
        self.in_pod
    }

    pub(in crate::cluster) fn key(&self, name: &str) -> Key {
        Key::new(self.name(), name)
    }

    /// The key in the Secret `service-ca-seal`. A missing one is made only if `create` is set and the installer is on.
    pub async fn seal_key(&self, create: bool) -> Result<Option<SealKey>, Error> {
        let key = self.key(SEAL_SECRET);
        let mut secret = self.api.get(Resource::SECRET, &key).await?;
        if secret.is_none() && create && self.installer {
            let text = SealKey::generate()?.to_text();
            let new = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"namespace": key.namespace, "name": key.name},
                "data": {SEAL_KEY: encode(text.as_bytes())},
                // A CA does not survive an edit of its seal key.
                "immutable": true,
            });
            match self.create(Resource::SECRET, &new).await {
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

    /// Creates an object in it, and the namespace if it is missing.
    pub(in crate::cluster) async fn create(
        &self,
        resource: Resource,
        object: &Value,
    ) -> Result<(), ApiError> {
        match self.api.create(resource, object).await {
            Err(error) if error.is_not_found() && self.installer => {
                let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name()}});
                match self.api.create(Resource::NAMESPACE, &namespace).await {
                    Ok(_) => tracing::info!("created the namespace {}", self.name()),
                    Err(error) if error.is_conflict() => {}
                    Err(error) => return Err(error),
                }
                self.api.create(resource, object).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}
