//! A Certificate's status, as `kubectl wait`, Helm, Argo CD and Flux read it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::need::Need;
use crate::{
    cluster::{
        api::{condition, remove_condition, set_condition, set_status, time},
        reconcile::Failure,
        targets::cert_manager::api::{MANUALLY_TRIGGERED, is_triggered},
    },
    pki::Certificate,
};

/// How far a reconcile has come.
#[derive(Default)]
pub struct Progress {
    /// The certificate in the Secret, unless the spec or the Secret could not be used.
    pub leaf: Option<Certificate>,
    pub renewal_time: Option<Timestamp>,
    pub revision: Option<u64>,
    /// Why a new one is needed, for as long as it is not in the Secret.
    pub need: Option<Need>,
    /// The Secret of a successor, and what that waits for.
    pub pending: Option<(String, String)>,
    /// Where the result is not quite what the spec says.
    pub remarks: Vec<&'static str>,
}

impl Progress {
    pub fn report(&self, object: &Value, failure: Option<&Failure>) -> Value {
        let mut wanted = object.clone();
        let cause = failure.map(ToString::to_string);
        let defect = self.need.as_ref().filter(|need| !need.is_renewal());
        let (is_ready, reason, message) = match (defect, failure) {
            (Some(need), _) => (false, need.reason, cause.clone().unwrap_or(need.message.clone())),
            (None, Some(failure)) if self.leaf.is_none() => {
                (false, failure.reason(), failure.to_string())
            }
            (None, _) => {
                let remarks = self.remarks.iter().copied().chain(cause.as_deref());
                let parts: Vec<_> =
                    ["the certificate is up to date"].into_iter().chain(remarks).collect();
                (true, "Ready", parts.join("; "))
            }
        };
        set_condition(&mut wanted, "Ready", is_ready, reason, &message);

        // Waiting for an issuer is no failure, since a chart's objects come in any order.
        let failure = failure.filter(|it| self.need.is_some() && it.reason() != "IssuerNotReady");
        match (&self.need, failure) {
            (None, _) if cause.is_some() && is_triggered(object) => {}
            (None, _) => remove_condition(&mut wanted, "Issuing"),
            // A renewal that was asked for is remembered only by its condition.
            (Some(need), Some(failure)) if need.reason != MANUALLY_TRIGGERED => {
                set_condition(&mut wanted, "Issuing", false, "Failed", &failure.to_string());
            }
            (Some(need), _) => {
                let waits = cause.as_ref().or(self.pending.as_ref().map(|(_, waits)| waits));
                let message =
                    waits.map_or(need.message.clone(), |it| format!("{}; {it}", need.message));
                set_condition(&mut wanted, "Issuing", true, need.reason, &message);
            }
        }
        if failure.is_none() {
            set_status(
                &mut wanted,
                json!({"lastFailureTime": null, "failedIssuanceAttempts": null}),
            );
        } else if condition(object, "Issuing") != condition(&wanted, "Issuing") {
            // The count is of different failures: counting tries would be a write at rest.
            let count =
                object["status"]["failedIssuanceAttempts"].as_u64().unwrap_or(0).saturating_add(1);
            let fields =
                json!({"lastFailureTime": time(Timestamp::now()), "failedIssuanceAttempts": count});
            set_status(&mut wanted, fields);
        }

        let leaf = self.leaf.as_ref();
        let mut fields = json!({
            "notBefore": leaf.map(|leaf| time(leaf.not_before())),
            "notAfter": leaf.map(|leaf| time(leaf.not_after())),
            "renewalTime": self.renewal_time.map(time),
            "revision": self.revision.max(object["status"]["revision"].as_u64()),
        });
        if self.pending.is_some() || cause.is_none() {
            fields["nextPrivateKeySecretName"] = json!(self.pending.as_ref().map(|(name, _)| name));
        }
        set_status(&mut wanted, fields);
        wanted
    }
}
