//! A Certificate's spec, issuer and Secret, as one reconcile reads them.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    marks,
    need::{Need, Urgency},
    secret,
    spec::Spec,
    status::Progress,
};
use crate::{
    cluster::{
        api::{Meta, Resource, condition},
        reconcile::{Failure, Target},
        targets::{cert_manager::issuer::Issuer, credential::Credential},
    },
    rotation::Standing,
};

pub struct Reading {
    pub spec: Spec,
    pub issuer: Issuer,
    pub secret: Option<Value>,
    /// What the Secret holds, if that is a certificate with its key.
    pub held: Option<Credential>,
}

impl Reading {
    /// Notes in `progress` what is known even if the issuer is not ready.
    pub async fn take(
        target: &mut Target,
        object: &Value,
        progress: &mut Progress,
    ) -> Result<Self, Failure> {
        let spec = Spec::read(object)?;
        let secret = target.get(Resource::SECRET, &spec.secret).await?;
        if let Some(secret) = &secret {
            secret::check_owner(target, secret).await?;
            progress.revision = marks::revision(&Meta::of(secret));
        }
        let held = secret.as_ref().map(Credential::read);
        progress.need = defect(held.as_ref());
        let held = held.and_then(Result::ok);
        let issuer = match spec.issuer.resolve(target).await {
            Ok(Issuer::Ca(ca)) if ca.secret == spec.secret => {
                return Err(Failure::refused(
                    "InvalidSpec",
                    "secretName is the Secret of its own issuer",
                ));
            }
            issuer => issuer,
        };
        // Without its issuer, it stays ready only if it is known to be what the spec asks for.
        if let Some(held) = &held
            && (issuer.is_ok() || progress.need.is_some() || is_as_reported(target, object, held))
        {
            progress.leaf = Some(held.leaf.clone());
            progress.renewal_time =
                spec.renews.then(|| spec.renewal_time(&held.leaf, Timestamp::MAX));
        }
        Ok(Self { spec, issuer: issuer?, secret, held })
    }
}

fn defect(held: Option<&Result<Credential, &str>>) -> Option<Need> {
    let (reason, message) = match held {
        None => ("DoesNotExist", "the Secret did not exist"),
        Some(Err(cause @ Credential::EMPTY)) => ("MissingData", *cause),
        Some(Err(cause)) => ("InvalidKeyPair", *cause),
        Some(Ok(held)) if held.leaf.not_after() <= Timestamp::now() => {
            ("Expired", "the certificate has expired")
        }
        Some(Ok(_)) => return None,
    };
    Some(Need::new(reason, message, Urgency::AtOnce))
}

fn is_as_reported(target: &Target, object: &Value, held: &Credential) -> bool {
    let is_current = |ready: &Value| {
        ready["status"] == "True" && ready["observedGeneration"] == object["metadata"]["generation"]
    };
    condition(object, "Ready").is_some_and(is_current)
        && target.state.authorities.standing(&held.chain) != Standing::Dropped
}
