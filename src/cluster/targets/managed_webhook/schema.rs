//! The fields that a webhook configuration may have.
//!
//! The types of k8s-openapi skip unknown fields, as the API server does. A misspelt field would
//! then look like drift for ever, so these refuse it where its line is still known.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

pub const VALIDATING: &str = "ValidatingWebhookConfiguration";
pub const MUTATING: &str = "MutatingWebhookConfiguration";
const API_VERSION: &str = "admissionregistration.k8s.io/v1";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Document {
    pub api_version: String,
    pub kind: Spanned<Kind>,
    pub metadata: Option<Metadata>,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
    /// Of a `List`, which is what `kubectl get -o yaml` prints.
    #[serde(default)]
    pub items: Vec<Document>,
}

impl Document {
    pub fn name(&self) -> &str {
        self.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()).unwrap_or_default()
    }

    /// Its kind if it is a whole webhook configuration, or else what it lacks.
    pub fn configuration_kind(&self) -> Result<&'static str, String> {
        let kind = match self.kind.value {
            Kind::ValidatingWebhookConfiguration => VALIDATING,
            Kind::MutatingWebhookConfiguration => MUTATING,
            Kind::List => return Err("a List cannot hold another List".into()),
        };
        if self.api_version != API_VERSION {
            return Err(format!("apiVersion must be {API_VERSION}"));
        }
        if self.name().is_empty() {
            return Err("metadata.name is missing".into());
        }
        if self.webhooks.is_empty() {
            return Err("webhooks is missing or empty".into());
        }
        for (index, webhook) in self.webhooks.iter().enumerate() {
            if self.webhooks.iter().take(index).any(|earlier| earlier.name == webhook.name) {
                return Err(format!("two webhooks have the name {:?}", webhook.name));
            }
            if kind == VALIDATING && webhook.reinvocation_policy.is_some() {
                return Err(format!("only a {MUTATING} takes reinvocationPolicy"));
            }
        }
        Ok(kind)
    }
}

#[derive(Clone, Copy, Deserialize)]
pub enum Kind {
    ValidatingWebhookConfiguration,
    MutatingWebhookConfiguration,
    List,
}

/// Skips what an exported object carries beside these: its UID, its resource version and so on.
#[derive(Deserialize, Serialize)]
pub struct Metadata {
    name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Webhook {
    name: String,
    admission_review_versions: Vec<String>,
    client_config: ClientConfig,
    side_effects: SideEffects,
    failure_policy: Option<FailurePolicy>,
    match_conditions: Option<Vec<MatchCondition>>,
    match_policy: Option<MatchPolicy>,
    namespace_selector: Option<Selector>,
    object_selector: Option<Selector>,
    reinvocation_policy: Option<ReinvocationPolicy>,
    rules: Option<Vec<Rule>>,
    timeout_seconds: Option<u8>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: Option<String>,
    service: Option<Service>,
    url: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Service {
    namespace: String,
    name: String,
    path: Option<String>,
    port: Option<u16>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct MatchCondition {
    name: String,
    expression: String,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Selector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    operations: Vec<String>,
    resources: Vec<String>,
    scope: Option<String>,
}

#[derive(Deserialize, Serialize)]
enum SideEffects {
    None,
    NoneOnDryRun,
}

#[derive(Deserialize, Serialize)]
enum FailurePolicy {
    Fail,
    Ignore,
}

#[derive(Deserialize, Serialize)]
enum MatchPolicy {
    Equivalent,
    Exact,
}

#[derive(Deserialize, Serialize)]
enum ReinvocationPolicy {
    IfNeeded,
    Never,
}
