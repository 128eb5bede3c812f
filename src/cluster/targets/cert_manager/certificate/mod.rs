//! Keeps each Certificate's Secret filled, and renews it without a failed handshake.

pub mod marks;
mod need;
mod pending;
mod renew;
mod secret;
pub mod spec;
mod status;
mod store;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

use self::{
    need::{Need, Urgency},
    pending::Pending,
    spec::Spec,
    status::Progress,
};
use super::{
    CERTIFICATE, CLUSTER_ISSUER, INGRESS, ISSUER, holders::Member, ingress, issuer::Issuer,
};
use crate::{
    ca::Subscription,
    cluster::{
        api::{Key, Meta, Resource, condition},
        reconcile::{Failure, Kind, Outcome, Stamp, Target},
        targets::{
            credential::{CA, Credential, certificates},
            service_issuer,
        },
    },
    pki::{Serial, chain_pem, sha256},
    rotation::Standing,
};

/// The reason of the condition Issuing by which `cmctl renew` asks for a renewal.
pub const MANUALLY_TRIGGERED: &str = "ManuallyTriggered";

pub struct Certificates(pub Member);

#[derive(Default)]
struct Memory {
    /// Signed, with the serial that it is to replace. A write that fails costs no second certificate.
    unwritten: Option<(Option<String>, Credential)>,
    _revocation: Option<Subscription<Serial>>,
}

/// What one reconcile has read.
struct Situation<'a> {
    spec: &'a Spec,
    issuer: &'a Issuer,
    holders: &'a Member,
    secret: Option<&'a Value>,
    meta: Meta,
    password: &'a str,
    /// The revision of what the Secret holds.
    revision: u64,
    /// Somebody else wrote the Secret and nothing has changed since, so it stays as it is.
    is_untouched: bool,
    /// The issuer's Secret, or one above it, was deleted since this one was written.
    follows_leak: bool,
    is_triggered: bool,
    now: Timestamp,
}

#[async_trait]
impl Kind for Certificates {
    fn resource(&self) -> Resource {
        CERTIFICATE
    }

    fn reads(&self) -> &'static [Resource] {
        &[Resource::SECRET, ISSUER, CLUSTER_ISSUER, INGRESS]
    }

    fn may_read(&self) -> &'static [Resource] {
        service_issuer::READS
    }

    fn holds_leaves(&self) -> bool {
        true
    }

    fn selects(&self, meta: &Meta) -> bool {
        meta.deletion_timestamp.is_none()
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let Some(object) = target.object().await?.filter(|_| self.selects(&target.meta)) else {
            return Ok(Outcome::Current);
        };
        if ingress::has_dropped(target, &object).await? {
            return target.delete(CERTIFICATE, &object).await.map(|()| Outcome::Current);
        }
        let (mut memory, mut progress) = (target.recall().unwrap_or_default(), Progress::default());
        let outcome = self.keep(target, &object, &mut memory, &mut progress).await;
        target.remember::<Memory>(memory);
        // A failure to read says nothing about the certificate.
        if !outcome
            .as_ref()
            .is_err_and(|it| matches!(it.reason(), "Conflict" | "Outage" | "ReadFailed"))
        {
            let reported = progress.report(&object, outcome.as_ref().err());
            target.update_status(CERTIFICATE, &object, &reported).await?;
        }
        match outcome {
            // Nothing else would wake it to say that it has expired.
            Err(Failure::Refused { reason, message })
                if progress.need.as_ref().is_none_or(Need::is_renewal)
                    && progress.leaf.is_some() =>
            {
                Err(Failure::Retry { reason, message })
            }
            outcome => outcome.map(Outcome::Until),
        }
    }

    fn listed(&self, targets: &[Key]) {
        self.0.listed(targets);
    }

    fn forget(&self, key: &Key) {
        self.0.forget(key);
    }
}

impl Certificates {
    /// Says when to look again.
    async fn keep(
        &self,
        target: &mut Target,
        object: &Value,
        memory: &mut Memory,
        progress: &mut Progress,
    ) -> Result<Timestamp, Failure> {
        let read = read(target, object, progress).await;
        match &read {
            Ok((spec, found, _, Issuer::Ca(ca))) => {
                let held = found.as_ref().map(|found| certificates(found, CA));
                match held {
                    Some(held) => self.0.holds(&target.key, &ca.secret, &held, Some(&spec.secret)),
                    None => self.0.stands_alone(&target.key),
                }
            }
            Ok(_) => self.0.stands_alone(&target.key),
            Err(Failure::Refused { .. }) => {
                self.0.stands_alone(&target.key);
                target.carries_bundle = false;
            }
            Err(_) => {}
        }
        let (spec, found, held, issuer) = read?;
        let meta = found.as_ref().map(Meta::of).unwrap_or_default();
        target.carries_bundle =
            matches!(issuer, Issuer::Service(_)) && Stamp::read(&meta).is_some();
        let password = secret::password(target, &spec).await?;
        let reported = object["status"]["revision"].as_u64().unwrap_or(0);
        let written = marks::revision(&meta);
        let situation = Situation {
            is_untouched: written.is_none()
                && !matches!(issuer, Issuer::Service(_))
                && meta
                    .annotation(marks::ADOPTED_UNDER)
                    .is_none_or(|it| Some(it.into()) == fingerprint(&issuer)),
            follows_leak: matches!((&issuer, meta.annotation(marks::ISSUER_LINEAGE)), (Issuer::Ca(ca), Some(before)) if marks::is_broken(before, &ca.lineage)),
            // If the Secret is ahead of the status, the renewal has been done.
            is_triggered: is_triggered(object) && written.is_none_or(|written| written <= reported),
            revision: reported.max(written.unwrap_or(0)),
            spec: &spec,
            issuer: &issuer,
            holders: &self.0,
            secret: found.as_ref(),
            password: &password,
            meta,
            now: Timestamp::now(),
        };
        let next = match (&held, progress.need.clone()) {
            (Some(held), None) => situation.need(target, held).await?,
            (_, need) => Err(need.ok_or(Failure::Stale)?),
        };
        let (current, next) = match (next, held) {
            (Ok(next), Some(held)) => {
                let changes = situation.store(target, &held, Some(&held), None).await?;
                if object["status"].get("nextPrivateKeySecretName").is_some()
                    && let Some(pending) = Pending::find(target).await?
                {
                    pending.delete(target).await?;
                }
                (held, next.min(changes))
            }
            (need, held) => {
                let need = progress.need.insert(need.err().ok_or(Failure::Stale)?).clone();
                situation.renew(target, &need, held, memory, progress).await?
            }
        };
        memory._revocation = current.leaf.serial().map(|serial| target.follow_revocation(serial));
        situation.conclude(target, &current, next, progress)
    }
}

impl Situation<'_> {
    fn conclude(
        &self,
        target: &Target,
        Credential { leaf, .. }: &Credential,
        next: Timestamp,
        progress: &mut Progress,
    ) -> Result<Timestamp, Failure> {
        let (spec, end) = (self.spec, self.issuer.end(target));
        progress.leaf = Some(leaf.clone());
        progress.renewal_time = spec.renews.then(|| spec.renewal_time(leaf, end));
        if spec.pkcs12.as_ref().is_some_and(|store| store.profile == "LegacyRC2") {
            progress.remarks.push("its key store uses Triple DES in place of RC2");
        }
        if leaf.not_after() < end {
            return Ok(next);
        }
        progress.remarks.push("it ends with its CA, and is renewed when that is");
        let alarm = end - end.duration_since(leaf.not_before()) / 10;
        if self.now >= alarm && matches!(self.issuer, Issuer::Ca(_)) {
            return Err(Failure::retry(
                "IssuerExpiring",
                format!("its CA ends at {end}: renew that"),
            ));
        }
        Ok(if self.now < alarm { next.min(alarm) } else { next })
    }
}

/// The spec, the Secret, what that holds if it can be used, and the issuer.
async fn read(
    target: &mut Target,
    object: &Value,
    progress: &mut Progress,
) -> Result<(Spec, Option<Value>, Option<Credential>, Issuer), Failure> {
    let spec = Spec::read(object)?;
    let found = target.get(Resource::SECRET, &spec.secret).await?;
    if let Some(found) = &found {
        secret::check_owner(target, found).await?;
        progress.revision = marks::revision(&Meta::of(found));
    }
    let held = found.as_ref().map(Credential::read);
    let defect = match &held {
        None => Some(("DoesNotExist", "the Secret did not exist")),
        Some(Err(cause @ "the Secret was empty")) => Some(("MissingData", *cause)),
        Some(Err(cause)) => Some(("InvalidKeyPair", *cause)),
        Some(Ok(held)) => (held.leaf.not_after() <= Timestamp::now())
            .then_some(("Expired", "the certificate has expired")),
    };
    let held = held.and_then(Result::ok);
    progress.need = defect.map(|(reason, message)| Need::new(reason, message, Urgency::AtOnce));
    progress.leaf = held.as_ref().map(|held| held.leaf.clone());
    progress.renewal_time = progress
        .leaf
        .as_ref()
        .filter(|_| spec.renews)
        .map(|it| spec.renewal_time(it, Timestamp::MAX));
    let issuer = spec.issuer.resolve(target).await;
    // Without its issuer, it is ready only if it is known to be what the spec asks for.
    if issuer.is_err() && progress.need.is_none() && !is_as_reported(target, object, held.as_ref())
    {
        progress.leaf = None;
    }
    if matches!(&issuer, Ok(Issuer::Ca(ca)) if ca.secret == spec.secret) {
        progress.leaf = None;
        return Err(Failure::refused("InvalidSpec", "secretName is the Secret of its own issuer"));
    }
    Ok((spec, found, held, issuer?))
}

fn is_as_reported(target: &Target, object: &Value, held: Option<&Credential>) -> bool {
    let is_current = |it: &Value| {
        it["status"] == "True" && it["observedGeneration"] == object["metadata"]["generation"]
    };
    let is_sound =
        |held: &Credential| target.state.authorities.standing(&held.chain) != Standing::Dropped;
    condition(object, "Ready").is_some_and(is_current) && held.is_some_and(is_sound)
}

fn is_triggered(object: &Value) -> bool {
    condition(object, "Issuing")
        .is_some_and(|it| it["status"] == "True" && it["reason"] == MANUALLY_TRIGGERED)
}

/// Changes whenever a CA has something new for its leaves.
fn fingerprint(issuer: &Issuer) -> Option<String> {
    let Issuer::Ca(ca) = issuer else { return None };
    let all = ca.signer.certificate.to_pem() + &chain_pem(&ca.roots);
    Some(hex::encode(&sha256(all.as_bytes())[..8]))
}
