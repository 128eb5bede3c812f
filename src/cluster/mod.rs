//! Everything that touches Kubernetes.

pub mod managed_webhook;
pub mod manifests;
pub mod trust_bundle;
