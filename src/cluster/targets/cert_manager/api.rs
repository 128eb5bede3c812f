//! cert-manager's resources, and its way to ask for a renewal.

use serde_json::Value;

use crate::cluster::api::{Resource, condition};

const API: &str = "cert-manager.io/v1";
pub const CERTIFICATE: Resource = Resource::namespaced(API, "Certificate", "certificates");
pub const REQUEST: Resource =
    Resource::namespaced(API, "CertificateRequest", "certificaterequests");
pub const ISSUER: Resource = Resource::namespaced(API, "Issuer", "issuers");
pub const CLUSTER_ISSUER: Resource = Resource::cluster(API, "ClusterIssuer", "clusterissuers");
pub const INGRESS: Resource = Resource::namespaced("networking.k8s.io/v1", "Ingress", "ingresses");

/// The reason of the condition Issuing by which `cmctl renew` asks for a renewal.
pub const MANUALLY_TRIGGERED: &str = "ManuallyTriggered";

pub fn is_triggered(object: &Value) -> bool {
    condition(object, "Issuing")
        .is_some_and(|it| it["status"] == "True" && it["reason"] == MANUALLY_TRIGGERED)
}
