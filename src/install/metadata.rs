//! The names, labels and ports that the objects share.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;

/// The ports of the Service, and of the container unless flags move them.
pub const GRPC_PORT: u16 = 8443;
pub const HTTP_PORT: u16 = 8080;

/// The name of the account, the Service, the workload and the service's own roles.
pub const NAME: &str = "service-ca";

pub fn cluster_scoped(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(labels()), ..Default::default() }
}

pub fn namespaced(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.into()), ..cluster_scoped(name) }
}

/// On every object, and the pods' selector, which Kubernetes never lets change.
pub fn labels() -> BTreeMap<String, String> {
    [("app.kubernetes.io/name".into(), NAME.into())].into()
}
