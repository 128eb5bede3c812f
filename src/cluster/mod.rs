//! Everything that touches Kubernetes.
