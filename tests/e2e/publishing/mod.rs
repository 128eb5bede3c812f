//! Bundles and Secrets in a real cluster.
