//! Creates and repairs the webhook configurations that `--manage-webhooks` gives.
//!
//! They carry the injection annotation, so once a `caBundle` is in place it is the injector's to
//! keep current.

mod drift;
mod files;
mod follow;
mod schema;
mod wanted;

use std::path::Path;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;

pub use self::files::{Manifest, load};
use self::wanted::{APPLIED, Given, applied, client_configs, record, wanted};
use super::injection::{Injection, asks_for_bundle};
use crate::cluster::api::{Key, Meta, Resource, annotate, encode};
use crate::cluster::reconcile::{Context, Controller, Failure, Kind, Outcome, Target};

pub async fn run(context: Context) {
    let Some(path) = context.settings.manage_webhooks.clone() else { return };
    if !context.settings.installer {
        return name_missing(&context, &path).await;
    }
    let given = watch::Sender::new(None);
    let controllers = [
        (Resource::VALIDATING_WEBHOOKS, "ManagedValidatingWebhookConfiguration"),
        (Resource::MUTATING_WEBHOOKS, "ManagedMutatingWebhookConfiguration"),
    ]
    .map(|(resource, name)| {
        (
            resource,
            Controller::start(&context, Managed { resource, name, given: given.subscribe() }),
        )
    });
    follow::run(&context, &path, &given, &controllers).await;
}

/// Without the installer, somebody else has to create them.
async fn name_missing(context: &Context, path: &Path) {
    let manifests = load(path).inspect_err(|error| tracing::warn!("--manage-webhooks: {error}"));
    context.guard.opened().await;
    for Manifest { kind, name, .. } in manifests.unwrap_or_default() {
        let validating = kind == Resource::VALIDATING_WEBHOOKS.kind;
        let resource =
            if validating { Resource::VALIDATING_WEBHOOKS } else { Resource::MUTATING_WEBHOOKS };
        if matches!(context.api.get(resource, &Key::cluster(&name)).await, Ok(None)) {
            tracing::warn!(
                "the cluster lacks the {kind} {name}, and with --disable-installer it is not \
                 created"
            );
        }
    }
}

struct Managed {
    resource: Resource,
    name: &'static str,
    given: watch::Receiver<Given>,
}

#[async_trait]
impl Kind for Managed {
    fn resource(&self) -> Resource {
        self.resource
    }

    fn name(&self) -> &'static str {
        self.name
    }

    fn carries_bundle(&self) -> bool {
        false
    }

    fn selects(&self, meta: &Meta) -> bool {
        applied(meta).is_some()
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let Some(given) = self.given.borrow().clone() else { return Ok(Outcome::Current) };
        let manifest = given.iter().find(|manifest| {
            manifest.kind == self.resource.kind && manifest.name == target.key.name
        });
        let read = target.object().await?;
        let former = read.as_ref().and_then(|read| applied(&Meta::of(read)));
        let Some(manifest) = manifest else {
            if let (Some(read), Some(_)) = (read, former) {
                target.delete(self.resource, &read).await?;
                target.note("Deleted", "it is no longer in the files of --manage-webhooks");
            }
            return Ok(Outcome::Current);
        };

        let wanted = wanted(manifest);
        let mut object = read.clone().unwrap_or_default();
        drift::repair(&mut object, &wanted, &former.unwrap_or_default());
        annotate(&mut object, APPLIED, Some(&record(&wanted)));
        if read.as_ref() == Some(&object) {
            return Ok(Outcome::Current);
        }
        if !fill_bundles(target, &mut object, read.is_none())? {
            return Ok(Outcome::Waiting);
        }
        let (reason, written) = match &read {
            Some(read) => ("Updated", target.update(self.resource, read, &object).await.map(drop)),
            None => ("Created", target.create(self.resource, &object).await),
        };
        written?;
        target.note(reason, &format!("it now matches {}", manifest.origin));
        Ok(Outcome::Current)
    }
}

/// Gives the bundle to each webhook that has none, so that none is ever called without it. False if
/// it is not known yet.
fn fill_bundles(target: &mut Target, object: &mut Value, is_new: bool) -> Result<bool, Failure> {
    let meta = Meta::of(object);
    if !asks_for_bundle(&meta)
        || client_configs(object).all(|config| config.get("caBundle").is_some())
    {
        return Ok(true);
    }
    let injection = Injection::wanted(target, &meta);
    // It is for the injector to hold a rotation back.
    target.carries_bundle = false;
    let Some(Injection { bundle, stamp, .. }) = injection? else { return Ok(false) };
    if bundle.is_empty() {
        return Err(Failure::refused("BundleUnavailable", "its TrustBundle is empty"));
    }
    for config in client_configs(object).filter(|config| config.get("caBundle").is_none()) {
        config["caBundle"] = encode(bundle.pem().as_bytes()).into();
    }
    if is_new {
        stamp.write(object);
    }
    Ok(true)
}
