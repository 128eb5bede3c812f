//! Everything that touches Kubernetes.

pub mod managed_webhook;
pub mod trust_bundle;
