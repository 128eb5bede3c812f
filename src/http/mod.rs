//! Probes, metrics, and bundle and CRL downloads.
