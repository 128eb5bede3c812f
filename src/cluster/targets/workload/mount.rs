//! Puts a bundle's volume, mounts and variables into a pod template, and takes them out again. No
//! I/O.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::api::{annotate, text};

pub struct Mount {
    pub config_map: String,
    pub key: String,
    pub variables: Vec<String>,
    /// Those of them that a container gets through `envFrom`, as `CONTAINER/NAME`.
    pub inherited: BTreeSet<String>,
}

/// Makes a template hold `mount`, or with `None` no trace of one. What is already right keeps its
/// place, since any change is a rollout. Returns a sentence for each container that has its own
/// mount or variable in the way.
pub fn apply(template: &mut Value, mount: Option<&Mount>) -> Vec<String> {
    let recorded =
        template["metadata"]["annotations"][RECORD].as_str().unwrap_or_default().to_owned();
    let before: BTreeSet<&str> = recorded.split(',').collect();
    let (mut ours, mut obstacles) = (BTreeSet::new(), Vec::new());
    let Some(pod) = template.get_mut("spec") else { return obstacles };

    // Optional, so that pods still start between the bundle's going and the volume's.
    let volume = mount.map(|mount| {
        let items = [json!({"key": mount.key, "path": mount.key})];
        json!({
            "name": VOLUME,
            "configMap": {
                "name": mount.config_map,
                "items": items,
                "optional": true,
                "defaultMode": 0o644,
            },
        })
    });
    put(pod, "volumes", VOLUME, volume);

    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let name = text(container, "/name").to_owned();
            let blocked = entries(container, "volumeMounts").any(|other| {
                other["name"] != VOLUME && text(other, "/mountPath").trim_end_matches('/') == FOLDER
            });
            if blocked && mount.is_some() {
                obstacles
                    .push(format!("the container {name} already mounts something at {FOLDER}"));
            }
            let mount = mount.filter(|_| !blocked);
            let entry =
                mount.map(|_| json!({"name": VOLUME, "mountPath": FOLDER, "readOnly": true}));
            put(container, "volumeMounts", VOLUME, entry);

            let wanted = mount.map_or(&[][..], |mount| &mount.variables);
            let prefix = format!("{name}/");
            let added: Vec<&str> =
                before.iter().filter_map(|entry| entry.strip_prefix(&prefix)).collect();
            for variable in wanted.iter().map(String::as_str).chain(added.iter().copied()) {
                let is_inherited =
                    mount.is_some_and(|it| it.inherited.contains(&format!("{prefix}{variable}")));
                if is_inherited {
                    obstacles.push(format!(
                        "the container {name} keeps its own {variable}, from envFrom"
                    ));
                }
                let value = mount
                    .filter(|_| !is_inherited && wanted.iter().any(|name| name == variable))
                    .map(|mount| format!("{FOLDER}/{}", mount.key));
                let held = entries(container, "env")
                    .find(|held| held["name"] == variable)
                    .map(|held| text(held, "/value"));
                if held.is_none_or(|held| added.contains(&variable) && held.starts_with(FOLDER)) {
                    ours.extend(value.is_some().then(|| format!("{prefix}{variable}")));
                    put(
                        container,
                        "env",
                        variable,
                        value.map(|value| json!({"name": variable, "value": value})),
                    );
                } else if value.is_some() && held != value.as_deref() {
                    obstacles.push(format!("the container {name} keeps its own {variable}"));
                }
            }
        }
    }
    let record = Vec::from_iter(ours).join(",");
    annotate(template, RECORD, Some(&*record).filter(|record| !record.is_empty()));
    obstacles.dedup();
    obstacles
}

/// The ConfigMap and key that a template mounts now.
pub fn mounted(template: &Value) -> Option<(&str, &str)> {
    let volume = entries(&template["spec"], "volumes").find(|volume| volume["name"] == VOLUME)?;
    Some((text(volume, "/configMap/name"), text(volume, "/configMap/items/0/key")))
}

/// The items of the list under a field; none if it is not there.
pub fn entries<'a>(parent: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    parent[field].as_array().into_iter().flatten()
}

const VOLUME: &str = "service-ca-mounted-bundle";
const FOLDER: &str = "/var/run/service-ca";
/// The variables that we added, as `CONTAINER/NAME`. It is on the template so that it follows a
/// rollback.
const RECORD: &str = "service-ca.dev/mounted-env";

/// Replaces, appends or removes the entry with that name in a list.
fn put(parent: &mut Value, field: &str, name: &str, entry: Option<Value>) {
    let Some(parent) = parent.as_object_mut() else { return };
    let mut list =
        if let Some(Value::Array(list)) = parent.remove(field) { list } else { Vec::new() };
    match (list.iter_mut().find(|held| held["name"] == name), entry) {
        (Some(held), Some(entry)) => *held = entry,
        (None, Some(entry)) => list.push(entry),
        (_, None) => list.retain(|held| held["name"] != name),
    }
    if !list.is_empty() {
        parent.insert(field.into(), list.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template() -> Value {
        json!({"metadata": {"annotations": {"theirs": "1"}}, "spec": {
            "initContainers": [{"name": "init"}],
            "containers": [
                {
                    "name": "app",
                    "env": [{"name": "NODE_EXTRA_CA_CERTS", "value": "/var/run/service-ca/ca.pem"}],
                },
                {"name": "own", "env": [{"name": "SSL_CERT_FILE", "value": "/etc/own.pem"}]},
                {
                    "name": "taken",
                    "volumeMounts": [{"name": "other", "mountPath": "/var/run/service-ca/"}],
                },
            ],
        }})
    }

    fn mount(variable: &str) -> Mount {
        Mount {
            config_map: "trust".into(),
            key: "ca.pem".into(),
            variables: vec![variable.into()],
            inherited: BTreeSet::new(),
        }
    }

    #[test]
    fn a_mount_comes_and_goes_and_leaves_the_owners_entries() {
        let mut changed = template();
        let obstacles = apply(&mut changed, Some(&mount("SSL_CERT_FILE")));
        assert_eq!(
            obstacles,
            [
                "the container own keeps its own SSL_CERT_FILE",
                "the container taken already mounts something at /var/run/service-ca"
            ]
        );
        assert_eq!(mounted(&changed), Some(("trust", "ca.pem")));
        let variable = json!({"name": "SSL_CERT_FILE", "value": "/var/run/service-ca/ca.pem"});
        assert_eq!(changed["spec"]["initContainers"][0]["env"], json!([variable]));
        assert_eq!(changed["spec"]["containers"][0]["env"][1], variable);

        for other in ["AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
            apply(&mut changed, Some(&mount(other)));
            assert_eq!(
                entries(&changed["spec"]["initContainers"][0], "env")
                    .map(|entry| &entry["name"])
                    .collect::<Vec<_>>(),
                [other]
            );
        }
        assert!(apply(&mut changed, None).is_empty());
        assert_eq!(changed, template());
    }

    #[test]
    fn entries_that_kubectl_reordered_stay_where_they_are() {
        let mut reordered = template();
        apply(&mut reordered, Some(&mount("SSL_CERT_FILE")));
        reordered["spec"]["containers"][0]["env"].as_array_mut().unwrap().reverse();
        let mut again = reordered.clone();
        apply(&mut again, Some(&mount("SSL_CERT_FILE")));
        assert_eq!(again, reordered);
    }
}
