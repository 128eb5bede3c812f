//! The objects that run service-ca in a cluster. The Helm chart in `deploy/` mirrors them, and a
//! test compares the two.

mod pod;
mod rbac;
mod webhooks;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::ObjectMeta;
use serde_json::{Value, to_value};

pub use self::webhooks::Webhooks;
use super::trust_bundle;

/// One installation's choices.
pub struct Installation {
    pub namespace: String,
    pub image: String,
    /// What follows `serve` in the container's arguments.
    pub flags: Vec<String>,
    pub grpc_port: u16,
    pub http_port: u16,
    /// Empty for all namespaces.
    pub watch_namespaces: BTreeSet<String>,
    pub installer: bool,
    /// Whether it may patch Deployments, StatefulSets and DaemonSets.
    pub workloads: bool,
    /// A TLS Secret with the CA that an empty store starts from.
    pub initial_secret: Option<String>,
    pub webhooks: Option<Webhooks>,
    pub storage: Storage,
}

pub enum Storage {
    /// sled on a volume, for one pod.
    Volume { class: Option<String>, size: String },
    /// PostgreSQL at the URL in a Secret.
    Database { secret: String, replicas: u16 },
}

/// The ports of the Service, and of the container unless flags move them.
pub const GRPC_PORT: u16 = 8443;
pub const HTTP_PORT: u16 = 8080;

/// The name of the account, the Service, the workload and the service's own roles.
const NAME: &str = "service-ca";

impl Installation {
    /// Every object, in an order in which they can be applied.
    pub fn objects(&self) -> serde_json::Result<Vec<Value>> {
        let mut objects = Vec::new();
        objects.extend(self.own_namespace().map(to_value).transpose()?);
        objects.push(to_value(trust_bundle::crd())?);
        objects.extend(rbac::objects(self)?);
        objects.extend(webhooks::config_map(self)?);
        objects.extend(workload::objects(self)?);
        objects.extend(webhooks::configurations(self));
        Ok(objects)
    }

    /// Kubernetes' own namespaces are left out: the restricted profile would stop their other pods.
    fn own_namespace(&self) -> Option<Namespace> {
        if self.namespace == "default" || self.namespace.starts_with("kube-") {
            return None;
        }
        let mut metadata = cluster_scoped(&self.namespace);
        let labels = metadata.labels.get_or_insert_default();
        for mode in ["enforce", "warn"] {
            labels.insert(format!("pod-security.kubernetes.io/{mode}"), "restricted".into());
        }
        Some(Namespace { metadata, ..Default::default() })
    }
}

fn cluster_scoped(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(labels()), ..Default::default() }
}

fn namespaced(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.into()), ..cluster_scoped(name) }
}

/// On every object, and the pods' selector, which Kubernetes never lets change.
fn labels() -> BTreeMap<String, String> {
    [("app.kubernetes.io/name".into(), NAME.into())].into()
}
