//! Finds the ConfigMaps and Secrets that a pod template uses.

use std::fmt;

use serde_json::Value;

use super::mount::entries;
use crate::cluster::api::{Resource, text};

pub struct Use {
    pub resource: Resource,
    pub name: String,
    /// `None` for the whole object.
    pub key: Option<String>,
    /// Whether pods start without it.
    pub optional: bool,
}

/// Every use through a volume, a projected volume or the environment.
pub fn uses(template: &Value) -> Vec<Use> {
    let pod = &template["spec"];
    let containers = || entries(pod, "initContainers").chain(entries(pod, "containers"));
    let mut found = Vec::new();
    for volume in entries(pod, "volumes") {
        // A container that mounts one file of a volume cares about no other.
        let mounts = containers().flat_map(|container| entries(container, "volumeMounts"));
        let paths: Vec<_> = mounts
            .filter(|mount| mount["name"] == volume["name"])
            .map(|mount| text(mount, "/subPath"))
            .collect();
        for source in entries(&volume["projected"], "sources").chain([volume]) {
            for (resource, reference) in either(source, "configMap", "secret") {
                let keys = paths.iter().flat_map(|path| match (reference.get("items"), *path) {
                    (None, "") => vec![None],
                    (None, path) => vec![Some(path)],
                    (Some(_), path) => entries(reference, "items")
                        .filter(|item| std::path::Path::new(text(item, "/path")).starts_with(path))
                        .map(|item| item["key"].as_str())
                        .collect(),
                });
                found.extend(keys.map(|key| Use::new(resource, reference, key)));
            }
        }
    }
    for container in containers() {
        let whole = entries(container, "envFrom")
            .flat_map(|from| either(from, "configMapRef", "secretRef"));
        let single = entries(container, "env")
            .flat_map(|variable| either(&variable["valueFrom"], "configMapKeyRef", "secretKeyRef"));
        found.extend(
            whole.chain(single).map(|(resource, reference)| {
                Use::new(resource, reference, reference["key"].as_str())
            }),
        );
    }
    found.retain(|found| !found.name.is_empty());
    found
}

pub fn either<'a>(
    parent: &'a Value,
    config_map: &str,
    secret: &str,
) -> impl Iterator<Item = (Resource, &'a Value)> + use<'a> {
    let references =
        [(Resource::CONFIG_MAP, &parent[config_map]), (Resource::SECRET, &parent[secret])];
    references.into_iter().filter(|(_, reference)| reference.is_object())
}

impl Use {
    fn new(resource: Resource, reference: &Value, key: Option<&str>) -> Self {
        let name = reference["secretName"].as_str().unwrap_or_else(|| text(reference, "/name"));
        Self {
            resource,
            name: name.into(),
            key: key.map(Into::into),
            optional: reference["optional"] == true,
        }
    }
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource.kind, self.name)?;
        self.key.iter().try_for_each(|key| write!(f, "/{key}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn volumes_projections_and_variables_are_found_down_to_the_key() {
        let template = json!({"spec": {
            "volumes": [
                {"name": "whole", "secret": {"secretName": "a"}},
                {"name": "file", "configMap": {"name": "b"}},
                {"name": "unmounted", "configMap": {"name": "no"}},
                {"name": "mixed", "projected": {"sources": [
                    {"configMap": {"name": "c", "items": [{"key": "k", "path": "p"}]}},
                    {"secret": {"name": "d"}},
                    {"serviceAccountToken": {"path": "token"}},
                ]}},
            ],
            "initContainers": [{
                "envFrom": [{"configMapRef": {"name": "e"}}, {"secretRef": {"name": "f"}}],
            }],
            "containers": [{
                "volumeMounts": [{
                    "name": "whole",
                }, {"name": "file", "subPath": "ca.pem"}, {"name": "mixed"}],
                "env": [{
                    "name": "A",
                    "value": "1",
                }, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "g", "key": "k"}}}],
            }],
        }});
        assert_eq!(
            uses(&template).iter().map(Use::to_string).collect::<Vec<_>>(),
            [
                "Secret/a",
                "ConfigMap/b/ca.pem",
                "ConfigMap/c/k",
                "Secret/d",
                "ConfigMap/e",
                "Secret/f",
                "Secret/g/k"
            ]
        );
    }
}
