//! Who may do what. The service gets a verb only if some feature that is switched on uses it.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject},
};
use serde_json::{Value, to_value};

use super::{Installation, NAME, Storage, cluster_scoped, namespaced};

pub fn objects(install: &Installation) -> serde_json::Result<Vec<Value>> {
    let metadata = namespaced(&install.namespace, NAME);
    let subjects = Some(vec![Subject {
        kind: "ServiceAccount".into(),
        name: NAME.into(),
        namespace: Some(install.namespace.clone()),
        api_group: None,
    }]);
    let role_ref = |kind: &str| RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: kind.into(),
        name: NAME.into(),
    };

    let watches_all = install.watch_namespaces.is_empty();
    let mut everywhere = cluster_rules(install);
    if watches_all {
        everywhere.extend(watched_namespace_rules(install));
    }
    let mut objects = vec![
        to_value(ServiceAccount { metadata, ..Default::default() })?,
        to_value(cluster_role(NAME, everywhere))?,
        to_value(ClusterRoleBinding {
            metadata: cluster_scoped(NAME),
            role_ref: role_ref("ClusterRole"),
            subjects: subjects.clone(),
        })?,
    ];

    let namespaces: BTreeSet<_> =
        install.watch_namespaces.iter().chain([&install.namespace]).collect();
    for namespace in namespaces {
        let mut rules = if watches_all { Vec::new() } else { watched_namespace_rules(install) };
        if *namespace == install.namespace && matches!(install.storage, Storage::Database { .. }) {
            rules.extend(election_rules());
        }
        if !rules.is_empty() {
            let metadata = namespaced(namespace, NAME);
            objects.push(to_value(Role { metadata: metadata.clone(), rules: Some(rules) })?);
            let subjects = subjects.clone();
            objects.push(to_value(RoleBinding { metadata, role_ref: role_ref("Role"), subjects })?);
        }
    }

    // For people and their tools. No such resource exists: the service asks RBAC about it.
    for (name, verb) in [("service-ca-admin", "admin"), ("service-ca-auditor", "audit")] {
        let rules = vec![rule("service-ca.dev", &["authorities"], &[verb])];
        objects.push(to_value(cluster_role(name, rules))?);
    }
    Ok(objects)
}

const INJECT: &[&str] = &["get", "list", "watch", "patch"];

fn cluster_rules(install: &Installation) -> Vec<PolicyRule> {
    let admission = "admissionregistration.k8s.io";
    let webhooks = &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
    let mut rules = vec![
        rule(admission, webhooks, INJECT),
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], INJECT),
        rule("apiregistration.k8s.io", &["apiservices"], INJECT),
        rule("service-ca.dev", &["trustbundles"], &["get", "list", "watch"]),
        rule("service-ca.dev", &["trustbundles/status"], &["patch"]),
        rule("", &["namespaces"], &["list", "watch"]),
        // Events about cluster-scoped objects go to `default`, which may not be watched.
        rule("", &["events"], &["create"]),
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
    ];
    if install.openshift_bundles {
        rules.push(rule("service-ca.dev", &["trustbundles"], &["create"]));
    }
    if install.installer {
        rules.push(rule("apiextensions.k8s.io", &["customresourcedefinitions"], &["create"]));
        if install.webhooks.is_some() {
            rules.push(rule(admission, webhooks, &["create", "delete"]));
        }
    }
    rules
}

fn watched_namespace_rules(install: &Installation) -> Vec<PolicyRule> {
    let mut rules = vec![
        rule("", &["configmaps"], &["get", "list", "watch", "patch", "create", "delete"]),
        // No Secret is ever deleted, but OwnerReferencesPermissionEnforcement lets only those who
        // could delete one change its owner, as adoption does.
        rule("", &["secrets"], &["get", "list", "watch", "patch", "create", "delete"]),
        rule("", &["services"], INJECT),
        rule("", &["pods"], &["get"]),
    ];
    if install.workloads {
        rules.push(rule("apps", &["daemonsets", "deployments", "statefulsets"], INJECT));
    }
    rules
}

/// RBAC cannot limit `create` to a name.
fn election_rules() -> [PolicyRule; 2] {
    let leases = |verbs| rule("coordination.k8s.io", &["leases"], verbs);
    let ours = PolicyRule { resource_names: Some(vec![NAME.into()]), ..leases(&["get", "patch"]) };
    [leases(&["create"]), ours]
}

fn cluster_role(name: &str, rules: Vec<PolicyRule>) -> ClusterRole {
    ClusterRole { metadata: cluster_scoped(name), rules: Some(rules), aggregation_rule: None }
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let owned = |words: &[&str]| words.iter().map(ToString::to_string).collect();
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..Default::default()
    }
}
