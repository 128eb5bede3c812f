//! cert-manager's API: Certificates, issuers, requests, and the annotations of its injector and of
//! Ingresses.

pub mod api;
mod certificate;
mod holders;
mod ingress;
pub mod injector;
mod issuer;
mod request;
mod rival;

use std::sync::Arc;

use serde_json::Value;

use self::{
    api::{CERTIFICATE, CLUSTER_ISSUER, ISSUER},
    holders::Holders,
    rival::Rival,
};
use super::crd;
use crate::cluster::{
    CertManagerMode,
    reconcile::{Context, Controller},
};

pub fn start(context: &Context) {
    match context.settings.cert_manager.mode {
        None => {}
        Some(CertManagerMode::Beside) => {
            Controller::start(context, request::Requests { is_alone: false });
        }
        Some(CertManagerMode::Replace) => replace(context),
    }
}

/// Our own definitions of cert-manager's types. The chart holds their one source.
pub fn crds() -> Vec<Value> {
    let text = include_str!("../../../../deploy/helm/service-ca/files/cert-manager-crds.yaml");
    serde_saphyr::from_multiple(text).unwrap_or_default()
}

fn replace(context: &Context) {
    for resource in [ISSUER, CLUSTER_ISSUER] {
        context.watches.subscribe(resource, context.cache.clone());
    }
    let (mut rival, holders) = (Rival::new(context), Arc::new(Holders::default()));
    rival.start_yielding(issuer::Issuers(ISSUER));
    rival.start_yielding(issuer::Issuers(CLUSTER_ISSUER));
    rival.start_yielding(certificate::Certificates(holders.member(CERTIFICATE)));
    rival.start_yielding(request::Requests { is_alone: true });
    rival.start_yielding(ingress::Ingresses);
    for (resource, name) in injector::KINDS {
        rival.start_yielding(injector::Injector { name, holders: holders.member(resource) });
    }
    context.tasks.spawn(rival.follow());
    for definition in crds() {
        context.tasks.spawn(crd::install(context.clone(), definition));
    }
}
