//! The TrustBundle resource. The comments on its fields are what `kubectl explain` shows.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::api::Resource;

pub const TRUST_BUNDLE: Resource =
    Resource::cluster("service-ca.dev/v1", "TrustBundle", "trustbundles");

/// The key for the format `pkcs12`.
pub const TRUST_STORE: &str = "truststore.p12";

/// The reference that has what we make for a TrustBundle deleted with it.
pub fn owner(trust_bundle: &Value) -> Value {
    let metadata = &trust_bundle["metadata"];
    json!({
        "apiVersion": TRUST_BUNDLE.api_version,
        "kind": TRUST_BUNDLE.kind,
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    })
}

/// The definition that the installer and `service-ca manifests` hand to the cluster.
pub fn crd() -> CustomResourceDefinition {
    TrustBundle::crd()
}

/// Where the certificates come from, and where copies go.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "service-ca.dev",
    version = "v1",
    kind = "TrustBundle",
    status = "Status",
    doc = "A set of CA certificates, gathered from several sources and kept current.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Certificates","type":"integer","jsonPath":".status.certificates"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct Spec {
    /// The bundle holds these sources' certificates in this order, each once.
    #[schemars(length(min = 1, max = 64))]
    pub sources: Vec<Source>,
    /// Asks for a ConfigMap with this TrustBundle's name in each matching namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
}

/// Exactly one of these fields.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// This CA's own roots, through every rotation.
    #[serde(rename = "serviceCA")]
    ServiceCa {},
    /// The certificates under a key of a ConfigMap.
    ConfigMap(Reference),
    /// The certificates under a key of a Secret. Nothing else in it is published.
    Secret(Reference),
    /// PEM certificates.
    Inline(String),
    /// The public roots of the machine or image that the service runs on.
    SystemRoots {},
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Reference {
    /// The object's namespace.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// The object's name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key that holds PEM certificates, or one in DER.
    #[schemars(length(max = 253), regex(pattern = KEY))]
    pub key: String,
    /// Whether the bundle does without this source while the object or the key is absent.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// The key for the PEM bundle. The default is service-ca.crt.
    #[schemars(length(max = 253), regex(pattern = KEY))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The namespaces that get a copy. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Formats beside PEM. pkcs12 adds truststore.p12, with the password changeit.
    #[serde(default)]
    pub formats: Vec<Format>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Pkcs12,
}

/// What Kubernetes takes as a key of a ConfigMap or Secret.
const KEY: &str = r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";

/// What the service last made of the sources.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Status {
    /// Ready is False while a source is missing, garbled or unreadable, or the target is invalid.
    pub conditions: Vec<Condition>,
    /// How many certificates the bundle holds.
    pub certificates: u32,
    /// The SHA-256 of the PEM bundle, as in its targets' service-ca.dev/bundle-hash.
    pub sha256: String,
    /// Each source, in the order of the spec.
    pub sources: Vec<SourceStatus>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct SourceStatus {
    /// Which source this is.
    pub name: String,
    /// Current, Absent (and optional), Missing, Garbled or Unreadable.
    pub state: String,
    /// How many certificates it gives: its last good ones while it is at fault.
    pub certificates: u32,
    /// What is wrong with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}
