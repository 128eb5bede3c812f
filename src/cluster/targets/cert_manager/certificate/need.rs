//! Why a new certificate is needed.

use crate::cluster::targets::cert_manager::api::MANUALLY_TRIGGERED;

#[derive(Clone)]
pub struct Need {
    /// One of cert-manager's reasons for the condition Issuing.
    pub reason: &'static str,
    pub message: String,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Nothing of the old one may stay: not its key, and no trust in it.
    AtOnce,
    /// Somebody is waiting for a change of the spec.
    Soon,
    InTime,
}

pub const RENEWING: &str = "Renewing";

impl Need {
    pub fn new(reason: &'static str, message: impl Into<String>, urgency: Urgency) -> Self {
        Self { reason, message: message.into(), urgency }
    }

    /// Whether the certificate in the Secret is still what the spec asks for.
    pub fn is_renewal(&self) -> bool {
        matches!(self.reason, RENEWING | MANUALLY_TRIGGERED)
    }
}
