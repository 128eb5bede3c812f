//! The webhook configurations that an installation creates and repairs.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json, to_value};

use super::{Installation, Webhooks, namespaced};

/// What the pod mounts, with a file for each configuration.
pub fn config_map(install: &Installation) -> serde_json::Result<Option<Value>> {
    let Some(webhooks @ Webhooks::Given(given)) = &install.webhooks else { return Ok(None) };
    let files =
        given.iter().enumerate().map(|(n, one)| (format!("{n}.json"), format!("{one:#}\n")));
    let metadata = namespaced(&install.namespace, webhooks.config_map());
    to_value(ConfigMap { metadata, data: Some(files.collect()), ..Default::default() }).map(Some)
}

/// The configurations as someone would apply them: annotated for injection, with no bundle.
pub fn configurations(install: &Installation) -> Vec<Value> {
    let Some(Webhooks::Given(given)) = &install.webhooks else { return Vec::new() };
    let annotation = json!({"metadata": {"annotations": {
        "service.beta.openshift.io/inject-cabundle": "true",
    }}});
    let mut configurations = given.clone();
    for configuration in &mut configurations {
        json_patch::merge(configuration, &annotation);
        let webhooks = configuration.get_mut("webhooks").and_then(Value::as_array_mut);
        for webhook in webhooks.into_iter().flatten() {
            json_patch::merge(webhook, &json!({"clientConfig": {"caBundle": null}}));
        }
    }
    configurations
}
