//! Keeps each source's last good content through restarts, in a ConfigMap of our own namespace.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::assembly::LastGood;
use super::resource::owner;
use crate::cluster::api::{Key, Resource, text};
use crate::cluster::reconcile::{Failure, Target};
use crate::pki::{Certificate, chain_pem};

pub struct SourceCache {
    key: Key,
    owner: Value,
    stored: Option<Value>,
    last_good: LastGood,
}

const SOURCES: &str = "sources.json";

impl SourceCache {
    pub async fn open(target: &mut Target, trust_bundle: &Value) -> Result<Self, Failure> {
        // Named by UID, so that a new TrustBundle inherits nothing from an old one of its name.
        let name = format!("service-ca-sources-{}", text(trust_bundle, "/metadata/uid"));
        let key = target.context.own.key(&name);
        let stored = target.get(Resource::CONFIG_MAP, &key).await?;
        // Memory is ahead of a ConfigMap that could not be written, or that was deleted.
        let last_good = match target.recall::<(Key, LastGood)>() {
            Some((remembered, last_good)) if remembered == key => last_good,
            _ => stored.as_ref().and_then(decode).unwrap_or_default(),
        };
        target.remember((key.clone(), last_good.clone()));
        Ok(Self { key, owner: owner(trust_bundle), stored, last_good })
    }

    pub fn last_good(&self) -> &LastGood {
        &self.last_good
    }

    pub async fn keep(self, target: &mut Target, last_good: &LastGood) -> Result<(), Failure> {
        target.remember((self.key.clone(), last_good.clone()));
        let sources: BTreeMap<_, _> =
            last_good.iter().map(|(name, certificates)| (name, chain_pem(certificates))).collect();
        let data = json!({SOURCES: json!(sources).to_string()});
        match self.stored {
            None if last_good.is_empty() => Ok(()),
            None => {
                let metadata = json!({
                    "namespace": self.key.namespace,
                    "name": self.key.name,
                    "ownerReferences": [self.owner],
                });
                let object = json!({
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": metadata,
                    "data": data,
                });
                target.create(Resource::CONFIG_MAP, &object).await
            }
            Some(stored) => {
                let mut wanted = stored.clone();
                wanted["data"] = data;
                target.update(Resource::CONFIG_MAP, &stored, &wanted).await.map(drop)
            }
        }
    }
}

fn decode(stored: &Value) -> Option<LastGood> {
    let sources: BTreeMap<String, String> =
        serde_json::from_str(stored["data"][SOURCES].as_str()?).ok()?;
    sources
        .into_iter()
        .map(|(name, pem)| Some((name, Certificate::parse_all(pem.as_bytes()).ok()?)))
        .collect()
}
