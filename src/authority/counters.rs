//! The metrics that count what happens. Every label has a fixed set of values.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::Error;
use crate::{policy::Caller, store::StoreError};

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Counters {
    pub registry: Registry,
    issued: Labelled,
    refusals: Labelled,
    issue_duration: Histogram,
    store_errors: Counter,
    pub(super) revoked: Counter,
}

impl Counters {
    pub(super) fn new() -> Self {
        let issued = labelled("source", &["api", "service", "endpoint"]);
        let refusals = labelled(
            "reason",
            &[
                "invalid",
                "unauthenticated",
                "denied",
                "precondition",
                "unavailable",
                "overloaded",
                "limited",
            ],
        );
        let issue_duration = Histogram::new(exponential_buckets(0.000_5, 2.0, 14));
        let (store_errors, revoked) = (Counter::default(), Counter::default());

        let mut registry = Registry::with_prefix("service_ca");
        registry.register("certificates_issued", "Certificates issued", issued.clone());
        registry.register("certificates_revoked", "Certificates revoked", revoked.clone());
        registry.register("refusals", "Requests refused or not served", refusals.clone());
        registry.register(
            "issue_duration_seconds",
            "Time to sign and record a certificate",
            issue_duration.clone(),
        );
        registry.register("store_errors", "Writes that the store failed", store_errors.clone());
        Self { registry, issued, refusals, issue_duration, store_errors, revoked }
    }

    pub(super) fn count_issue(&self, requester: &str, took: Duration) {
        let source = match requester {
            Caller::ENDPOINT => "endpoint",
            _ if Caller::is_service(requester) => "service",
            _ => "api",
        };
        self.issued.get_or_create(&[("source", source)]).inc();
        self.issue_duration.observe(took.as_secs_f64());
    }

    /// Counts a request that failed with `error`.
    pub fn refused(&self, error: &Error) {
        let reason = match error {
            Error::Invalid { .. } | Error::KeyRevoked | Error::NotFound(_) => "invalid",
            Error::Unauthenticated(_) => "unauthenticated",
            Error::Denied(_) => "denied",
            Error::AlreadyExists(_) | Error::Precondition(_) | Error::RekeyRequired => {
                "precondition"
            }
            Error::Halted(_) | Error::Unavailable(_) | Error::Internal(_) => "unavailable",
            Error::Overloaded(_) => "overloaded",
            Error::Exhausted { .. } => "limited",
        };
        self.refusals.get_or_create(&[("reason", reason)]).inc();
    }

    pub(super) fn count_store(&self, error: &StoreError) {
        if matches!(
            error,
            StoreError::Unavailable(_) | StoreError::DiskFull | StoreError::Damaged { .. }
        ) {
            self.store_errors.inc();
        }
    }
}

/// Every series starts at zero, or `rate` would miss its first event.
fn labelled(label: &'static str, values: &[&'static str]) -> Labelled {
    let family = Labelled::default();
    for value in values {
        family.get_or_create(&[(label, value)]).inc_by(0);
    }
    family
}
