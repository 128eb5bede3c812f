//! Whether a Certificate needs a new certificate, and how soon.

use jiff::{SignedDuration, Timestamp};

use super::{
    need::{Need, RENEWING, Urgency},
    secret,
    situation::Situation,
};
use crate::{
    cluster::{
        reconcile::{Failure, Target},
        targets::{
            cert_manager::{api::MANUALLY_TRIGGERED, issuer::Issuer},
            credential::Credential,
        },
    },
    pki::{BACKDATE, Certificate, Content, Identity},
    rotation::{RenewalReason, Standing},
};

impl Situation<'_> {
    /// Also says when the answer will change by itself.
    pub async fn need(
        &self,
        target: &Target,
        held: &Credential,
    ) -> Result<Result<Timestamp, Need>, Failure> {
        use Urgency::*;
        let (Self { spec, issuer, now, .. }, leaf) = (self, &held.leaf);
        let renewal = target.context.ca.renewals.due(&held.chain).await;
        let renewal = renewal.map_err(|error| Failure::retry("StoreUnavailable", error))?;
        let need = |reason, message: &str, urgency| Ok(Err(Need::new(reason, message, urgency)));
        if renewal.reason == RenewalReason::Revoked {
            return need("Revoked", "the certificate was revoked", AtOnce);
        } else if target.state.authorities.standing(&held.chain) == Standing::Dropped {
            return need("Revoked", "a key of its chain was dropped as compromised", AtOnce);
        } else if self.follows_leak && !self.is_from_issuer(leaf) {
            return need("IncorrectIssuer", "its issuer's Secret was replaced", AtOnce);
        } else if secret::issuer_of(&self.meta).normal() != spec.issuer.normal() {
            return need("IncorrectIssuer", "the Secret is from another issuer", Soon);
        } else if let Some(mismatch) = self.mismatch(target, leaf) {
            return Ok(Err(mismatch));
        } else if !self.is_untouched && !self.is_from_issuer(leaf) {
            return need(RENEWING, "its issuer has a new CA", InTime);
        } else if self.is_triggered {
            return need(MANUALLY_TRIGGERED, "a renewal was asked for", InTime);
        }
        let mut next = leaf.not_after();
        if matches!(issuer, Issuer::Service(_)) && renewal.reason != RenewalReason::Expiring {
            if renewal.at <= *now {
                return need(RENEWING, &renewal.reason.to_string(), InTime);
            }
            next = next.min(renewal.at);
        }
        // A new one would end no later, until the issuer itself is renewed.
        if spec.renews && leaf.not_after() < issuer.end(target) {
            let due = spec.renewal_time(leaf, Timestamp::MAX);
            if due <= *now {
                return need(RENEWING, "the certificate is due for renewal", InTime);
            }
            next = next.min(due);
        }
        Ok(Ok(next))
    }

    /// Whether one that was signed earlier, and is not in the Secret yet, is what would be signed now.
    pub fn would_do(&self, target: &Target, Credential { leaf, .. }: &Credential) -> bool {
        self.now + BACKDATE < leaf.not_after()
            && self.is_from_issuer(leaf)
            && self.mismatch(target, leaf).is_none()
            && match self.issuer {
                Issuer::Service(_) => target.state.authorities.active().has_signed(leaf),
                _ => true,
            }
    }

    pub fn is_from_issuer(&self, leaf: &Certificate) -> bool {
        match self.issuer {
            Issuer::SelfSigned(_) => leaf.is_self_signed(),
            Issuer::Ca(ca) => leaf.is_signed_by(&ca.signer.certificate),
            // The CA's own check of the chain covers this.
            Issuer::Service(_) => true,
        }
    }

    fn mismatch(&self, target: &Target, leaf: &Certificate) -> Option<Need> {
        /// One of our own leaves has its backdating on top of its lifetime.
        const SLACK: SignedDuration = SignedDuration::from_secs(2 * BACKDATE.as_secs());
        let (Self { spec, issuer, .. }, soon) =
            (self, |reason, text| Need::new(reason, text, Urgency::Soon));
        if leaf.public_key().family() != spec.key {
            return Some(soon("SecretMismatch", "the key is not of the kind in the spec".into()));
        }
        let held = Content::of(leaf).unwrap_or_default();
        let is_profile = |wanted| Identity::try_from(&held).is_ok_and(|held| held == wanted);
        let difference = match Identity::try_from(&spec.content) {
            Ok(wanted) if issuer.rules_name().is_some() && is_profile(wanted.clone()) => None,
            _ => spec.content.difference(&held),
        };
        if let Some(what) = difference {
            return Some(soon(
                "RequestChanged",
                format!("the certificate differs from the spec in its {what}"),
            ));
        }
        let excess = leaf.not_after().duration_since(leaf.not_before())
            - issuer.lifetime(target, spec.duration);
        let is_cut_short = excess.is_negative() && leaf.not_after() >= issuer.end(target);
        (excess.abs() > SLACK && !is_cut_short).then(|| {
            soon(RENEWING, "the certificate's lifetime is not the duration in the spec".into())
        })
    }
}
