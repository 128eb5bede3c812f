//! Approves the CertificateSigningRequests that gRPC would have granted, and signs approved ones.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::signer::{Signer, VERSIONS, not_issued};
use crate::{
    ca::{Account, KeySource, Operation, Order, Reviewer},
    cluster::{
        api::{Meta, Resource, decode, encode, holds, set_condition, set_status, text},
        callers,
        reconcile::{Context, Controller, Failure, Kind, Outcome, Target},
    },
    pki::{self, Csr, Identity, PublicKey, chain_pem},
    policy::{Caller, Principal, Rights, Role},
};

pub fn start(context: &Context) {
    let reviewer = callers::reviewer(context.api.clone(), context.settings.cluster_domain.clone());
    Controller::start(context, Requests(reviewer));
}

struct Requests(Arc<dyn Reviewer>);

/// Kept until the status holds it, so that a write that fails costs no second certificate.
struct Signed {
    uid: String,
    chain: String,
}

#[async_trait]
impl Kind for Requests {
    fn resource(&self) -> Resource {
        let all = Resource::cluster(
            VERSIONS[0],
            "CertificateSigningRequest",
            "certificatesigningrequests",
        );
        all.selecting(Signer::Serving.field_selector())
    }

    fn carries_bundle(&self) -> bool {
        false
    }

    fn selects(&self, _: &Meta) -> bool {
        true
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let is_open = |it: &Value| {
            it["status"]["certificate"].is_null() && !holds(it, "Denied") && !holds(it, "Failed")
        };
        let Some(request) = target.object().await?.filter(is_open) else {
            return Ok(Outcome::Current);
        };
        let (spec, mut answer) = (&request["spec"], request.clone());
        let wish = read(spec);
        if !holds(&request, "Approved") {
            let objection = match &wish {
                Ok((identity, _)) => self.objection(target, spec, identity).await?,
                Err(cause) => Some(cause.clone()),
            };
            if let Some(objection) = objection {
                target
                    .warn("NotApproved", &format!("it waits for a person to decide: {objection}"));
                return Ok(Outcome::Current);
            }
            set_condition(
                &mut answer,
                "Approved",
                true,
                "AutoApproved",
                "its requester may have these names",
            );
            target.update_part(self.resource(), "/approval", &request, &answer).await?;
            // It is signed from a new read.
            return Err(Failure::Stale);
        }
        let signed = match (target.recall::<Signed>().filter(|it| it.uid == target.meta.uid), wish)
        {
            (Some(signed), _) => Ok(signed),
            (None, Ok((identity, key))) => sign(target, spec, identity, key).await,
            (None, Err(cause)) => {
                target
                    .context
                    .ca
                    .admission
                    .refuse(&requester(spec), Operation::Issue.into(), &cause)
                    .await;
                Err(Failure::refused("IssueRefused", cause))
            }
        };
        match signed {
            Ok(signed) => {
                set_status(&mut answer, json!({"certificate": encode(signed.chain.as_bytes())}));
                target.remember(signed);
            }
            Err(Failure::Refused { reason, message }) => {
                set_condition(&mut answer, "Failed", true, reason, &message)
            }
            Err(failure) => return Err(failure),
        }
        target.update_status(self.resource(), &request, &answer).await?;
        drop(target.recall::<Signed>());
        Ok(Outcome::Current)
    }
}

impl Requests {
    /// Why its requester could not have had it over gRPC.
    async fn objection(
        &self,
        target: &Target,
        spec: &Value,
        identity: &Identity,
    ) -> Result<Option<String>, Failure> {
        let mut caller = requester(spec);
        if !matches!(caller.principal, Principal::ServiceAccount { .. }) {
            return Ok(Some("its requester is not a service account".into()));
        }
        let mut account = Account {
            username: text(spec, "/username").into(),
            role: Role::Requester,
            uid: text(spec, "/uid").into(),
            groups: Vec::deserialize(&spec["groups"]).unwrap_or_default(),
            extra: BTreeMap::deserialize(&spec["extra"]).unwrap_or_default(),
        };
        let unknown = |error| Failure::retry("ReadFailed", error);
        account.role = self.0.role(&account).await.map_err(unknown)?;
        caller.role = account.role;
        let caller = caller.with(&self.0.rights(&account, identity).await.map_err(unknown)?);
        Ok(target.context.ca.issuance.would_grant(&caller, identity).err().map(|it| it.to_string()))
    }
}

/// An approval allows all that it asks for, but never what only an admin may have.
async fn sign(
    target: &Target,
    spec: &Value,
    identity: Identity,
    key: PublicKey,
) -> Result<Signed, Failure> {
    let Context { ca, settings, .. } = &target.context;
    let mut caller = requester(spec).with(&Rights::to(&identity));
    caller.rate = settings
        .account_rate
        .filter(|_| matches!(caller.principal, Principal::ServiceAccount { .. }));
    let asked = spec["expirationSeconds"].as_i64().map(SignedDuration::from_secs);
    let order = Order {
        lifetime: asked.map(|asked| asked.min(ca.issuance.max_lifetime())),
        reason: format!("the CertificateSigningRequest {}", target.key),
        ..Order::of(identity, KeySource::Proven(key))
    };
    let session = ca.admission.admit_managed(caller).map_err(not_issued)?;
    let issued = ca.issuance.issue(&session, &order).await.map_err(not_issued)?;
    Ok(Signed { uid: target.meta.uid.clone(), chain: chain_pem(&issued.certificate.chain) })
}

/// The API server has filled this in, so it can be believed.
fn requester(spec: &Value) -> Caller {
    let name = text(spec, "/username");
    let principal = match Principal::of_requester(name) {
        account @ Principal::ServiceAccount { .. } => account,
        _ => Principal::User(name.chars().take(200).collect()),
    };
    Caller::new(principal, Role::Requester, None)
}

fn read(spec: &Value) -> Result<(Identity, PublicKey), String> {
    let pem = decode(text(spec, "/request")).unwrap_or_default();
    let csr = Csr::parse(&pki::text(&pem)).map_err(|error| error.to_string())?;
    let mut content = csr.content().ok_or("the CSR is not in strict DER")?;
    let usages = spec["usages"].as_array().into_iter().flatten().filter_map(Value::as_str);
    content.set_usages(&usages.collect::<Vec<_>>()).map_err(|error| error.to_string())?;
    let identity = Identity::try_from(&content).map_err(|error| error.to_string())?;
    Ok((identity, csr.public_key().clone()))
}
