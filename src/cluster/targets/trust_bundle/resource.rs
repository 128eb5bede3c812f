//! The TrustBundle resource. Its definition in the chart describes the fields.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::api::{Meta, Resource};

pub const TRUST_BUNDLE: Resource =
    Resource::cluster("service-ca.dev/v1", "TrustBundle", "trustbundles");

/// The key for the format `pkcs12`.
pub const TRUST_STORE: &str = "truststore.p12";

/// The reference that has what we make for a TrustBundle deleted with it.
pub fn owner(trust_bundle: &Value) -> Value {
    Meta::of(trust_bundle).as_owner(TRUST_BUNDLE)
}

/// Where the certificates come from, and where copies go.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Spec {
    pub sources: Vec<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
}

/// Exactly one of these fields.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    #[serde(rename = "serviceCA")]
    ServiceCa {},
    ConfigMap(Reference),
    Secret(Reference),
    Inline(String),
    SystemRoots {},
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub namespace: String,
    pub name: String,
    pub key: String,
    pub password_key: Option<String>,
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    pub formats: Vec<Format>,
    #[serde(default)]
    pub cluster_trust_bundle: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Pkcs12,
}

/// What the service last made of the sources.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Vec<Condition>,
    pub certificates: u32,
    pub sha256: String,
    pub sources: Vec<SourceStatus>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct SourceStatus {
    pub name: String,
    pub state: String,
    pub certificates: u32,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}
