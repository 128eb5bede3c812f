//! Keeps the webhook configurations that `--manage-webhooks` gives in being.
//!
//! They carry the injection annotation, so once a `caBundle` is in place it is the injector's to
//! keep current.

mod drift;
mod files;
mod follow;
mod schema;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::watch;

pub use self::files::{Manifest, load};
use super::context::Context;
use super::encode;
use super::injection::{Injection, asks_for_bundle};
use super::object::{BETA, Key, Meta, Resource, annotate};
use super::reconcile::{Controller, Failure, Kind, Outcome, Target};
use super::stamp::Stamp;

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
    context.gate.opened().await;
    for Manifest { kind, name, .. } in manifests.unwrap_or_default() {
        let validating = kind == Resource::VALIDATING_WEBHOOKS.kind;
        let resource =
            if validating { Resource::VALIDATING_WEBHOOKS } else { Resource::MUTATING_WEBHOOKS };
        if matches!(context.api.get(resource, &Key::cluster(&name)).await, Ok(None)) {
            tracing::warn!(
                "the cluster lacks the {kind} {name}, and with --disable-installer it is not created"
            );
        }
    }
}

/// The last good reading of the files, if there has been one.
type Given = Option<Arc<Vec<Manifest>>>;

/// Holds the manifest that was last applied, so that a field which leaves the file can leave the
/// object.
const APPLIED: &str = "service-ca.dev/managed-manifest";
const INJECT: &str = "inject-cabundle";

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
        annotate(&mut object, APPLIED, Some(&wanted.to_string()));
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

/// The manifest that we last applied to this object. A copy saved under another name has none.
fn applied(meta: &Meta) -> Option<Value> {
    let manifest: Value = serde_json::from_str(meta.annotation(APPLIED)?).ok()?;
    (manifest["metadata"]["name"] == *meta.name).then_some(manifest)
}

/// The fields that we hold an object to: the manifest's, less those that are the injector's.
fn wanted(manifest: &Manifest) -> Value {
    let mut object = manifest.object.clone();
    annotate(&mut object, APPLIED, None);
    annotate(&mut object, "kubectl.kubernetes.io/last-applied-configuration", None);
    Stamp::erase(&mut object);
    if Meta::of(&object).openshift(INJECT).is_none() {
        annotate(&mut object, &format!("{BETA}{INJECT}"), Some("true"));
    }
    if asks_for_bundle(&Meta::of(&object)) {
        client_configs(&mut object)
            .for_each(|config| json_patch::merge(config, &json!({"caBundle": null})));
    }
    object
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

fn client_configs(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
    webhooks.filter_map(|webhook| webhook.get_mut("clientConfig"))
}
