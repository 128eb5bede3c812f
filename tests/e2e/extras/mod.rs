//! TrustBundles, workloads, managed webhooks and pods as callers.
