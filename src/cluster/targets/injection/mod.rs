//! Puts a bundle into the objects that ask for one.

pub mod leaked;

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::cluster::api::{ALPHA, Key, Meta, Resource, encode, text};
use crate::cluster::reconcile::{
    Context, Controller, Failure, Kind, Named, Outcome, Stamp, Target,
};
use crate::pki::Bundle;

pub const BUNDLE: &str = "service-ca.dev/bundle";
pub const BUNDLE_KEY: &str = "service-ca.dev/bundle-key";
pub const DEFAULT_KEY: &str = "service-ca.crt";

/// The ConfigMap in our own namespace that records which CA the cluster has.
pub const ROOT_CONFIG_MAP: &str = "service-ca-root";

pub const RESOURCES: [Resource; 5] = [
    Resource::CONFIG_MAP,
    Resource::VALIDATING_WEBHOOKS,
    Resource::MUTATING_WEBHOOKS,
    Resource::CRD,
    Resource::API_SERVICE,
];

pub fn start(context: &Context) {
    for resource in RESOURCES {
        Controller::start(context, Injector { resource, root: context.own.key(ROOT_CONFIG_MAP) });
    }
}

struct Injector {
    resource: Resource,
    /// It is a kind of its own, whatever its annotations say.
    root: Key,
}

/// What an object should hold.
pub struct Injection {
    pub bundle: Bundle,
    pub stamp: Stamp,
    named: bool,
}

/// What the object held when it was last found right. With it a new bundle costs one write and no read.
struct Held {
    slots: Vec<Slot>,
    stamp: Stamp,
}

/// A field that takes the bundle: the JSON pointer of an object, and a name in it.
struct Slot {
    parent: String,
    field: String,
}

#[async_trait]
impl Kind for Injector {
    fn resource(&self) -> Resource {
        self.resource
    }

    fn selects(&self, meta: &Meta) -> bool {
        let is_root = meta.name == self.root.name && meta.namespace == self.root.namespace;
        !is_root && (asks_for_bundle(meta) || asks_for_legacy_bundle(meta))
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        if let Some(held) = target.recall::<Held>().filter(|_| target.unchanged) {
            match Injection::wanted(target, &target.meta.clone()) {
                Ok(Some(injection)) if !injection.bundle.is_empty() => {
                    return self.refresh(target, held, injection).await;
                }
                Ok(Some(_)) | Err(_) => {}
                Ok(None) => {
                    target.remember(held);
                    return Ok(Outcome::Waiting);
                }
            }
        }
        match target.object().await? {
            Some(object) if self.selects(&target.meta) => self.inject(target, &object).await,
            _ => Ok(Outcome::Current),
        }
    }
}

impl Injector {
    async fn refresh(
        &self,
        target: &mut Target,
        mut held: Held,
        injection: Injection,
    ) -> Result<Outcome, Failure> {
        if !injection.is_stamped(&held.stamp) {
            let value = self.value(&injection.bundle);
            let mut operations = injection.stamp.operations();
            operations.extend(held.slots.iter().map(|slot| json!({"op": "add", "path": format!("{}/{}", slot.parent, slot.field), "value": value})));
            target
                .patch(self.resource, &target.key.clone(), operations)
                .await
                .map_err(Failure::read_again)?;
            held.stamp = injection.stamp;
        }
        target.remember(held);
        Ok(Outcome::Current)
    }

    async fn inject(&self, target: &mut Target, object: &Value) -> Result<Outcome, Failure> {
        let meta = target.meta.clone();
        let slots = match self.slots(&meta, object) {
            Ok(slots) => slots,
            Err(why_not) => {
                target.carries_bundle = false;
                // Tools annotate all of a project's CRDs alike, and nothing calls these.
                if self.resource != Resource::CRD {
                    return Err(Failure::refused("BundleNotInjected", why_not));
                }
                target.warn("BundleNotInjected", &why_not);
                return Ok(Outcome::Current);
            }
        };
        let injection = Injection::wanted(target, &meta).and_then(|injection| match injection {
            Some(empty) if empty.bundle.is_empty() && self.resource != Resource::CONFIG_MAP => {
                let cause = "its TrustBundle is empty, so its caBundle stays as it is";
                Err(Failure::refused("BundleUnavailable", cause))
            }
            other => Ok(other),
        });
        let mut wanted = object.clone();
        let injection = match injection {
            Ok(Some(injection)) => injection,
            Ok(None) => return Ok(Outcome::Waiting),
            Err(unavailable) => {
                for slot in &slots {
                    if let Some(fields) = wanted.pointer_mut(&slot.parent) {
                        leaked::withdraw(&target.state, self.resource, fields, &slot.field);
                    }
                }
                target.update(self.resource, object, &wanted).await?;
                return Err(unavailable);
            }
        };
        if injection.bundle.is_empty() {
            for slot in &slots {
                wanted
                    .get_mut("data")
                    .and_then(Value::as_object_mut)
                    .map(|data| data.remove(&slot.field));
            }
            Stamp::erase(&mut wanted);
        } else {
            if self.resource == Resource::CONFIG_MAP {
                json_patch::merge(&mut wanted, &json!({"data": {}}));
            }
            for slot in &slots {
                if let Some(parent) =
                    wanted.pointer_mut(&slot.parent).and_then(Value::as_object_mut)
                {
                    parent.insert(slot.field.clone(), self.value(&injection.bundle).into());
                }
            }
            injection.stamp_over(&meta).write(&mut wanted);
        }
        if wanted != *object {
            target.check_not_ahead(&meta).await?;
            if object["immutable"] == true && wanted["data"] != object["data"] {
                return Err(Failure::refused(
                    "Immutable",
                    "it is immutable, so it cannot take the bundle; recreate it without \
                     `immutable`",
                ));
            }
            target.update(self.resource, object, &wanted).await?;
        }
        if let Some(stamp) = Stamp::read(&Meta::of(&wanted))
            .filter(|stamp| stamp.generation <= injection.stamp.generation)
        {
            target.remember(Held { slots, stamp });
        }
        Ok(Outcome::Current)
    }

    /// Where the bundle goes, or why this object cannot have one.
    fn slots(&self, meta: &Meta, object: &Value) -> Result<Vec<Slot>, String> {
        let ca_bundle = |parent: String| Slot { parent, field: "caBundle".into() };
        match self.resource {
            _ if !asks_for_bundle(meta) => Err("OpenShift's vulnerable legacy bundle is not \
                                                provided; use \
                                                service.beta.openshift.io/inject-cabundle"
                .into()),
            Resource::CONFIG_MAP => match meta.annotation(BUNDLE_KEY).unwrap_or(DEFAULT_KEY) {
                key if is_data_key(key) => {
                    Ok(vec![Slot { parent: "/data".into(), field: key.into() }])
                }
                _ => Err(format!(
                    "{BUNDLE_KEY} must be a ConfigMap key: up to 253 letters, digits, '-', '_' \
                     and '.'"
                )),
            },
            _ => Ok(client_configs(self.resource, object)?.into_iter().map(ca_bundle).collect()),
        }
    }

    fn value(&self, bundle: &Bundle) -> String {
        if self.resource == Resource::CONFIG_MAP {
            bundle.pem().into()
        } else {
            encode(bundle.pem().as_bytes())
        }
    }
}

impl Injection {
    /// The bundle that an object's annotations ask for; none while that is still being worked out.
    pub fn wanted(target: &mut Target, meta: &Meta) -> Result<Option<Self>, Failure> {
        let Some(name) = meta.annotation(BUNDLE) else {
            target.carries_bundle = true;
            let bundle = target.state.bundle.clone();
            return Ok(Some(Self { stamp: target.stamp(&bundle), bundle, named: false }));
        };
        match target.bundle(name) {
            Named::Ready(content) => {
                target.carries_bundle = content.has_service_ca;
                let stamp =
                    Stamp { generation: content.generation, ..target.stamp(&content.bundle) };
                let current = content.generation >= target.state.authorities.generation;
                Ok(current.then_some(Self { bundle: content.bundle, stamp, named: true }))
            }
            Named::Unknown => Ok(None),
            Named::Unavailable(cause) => {
                // One that was never filled has no clients for a rotation to break.
                target.carries_bundle &= Stamp::read(meta).is_some();
                Err(Failure::refused("BundleUnavailable", cause))
            }
        }
    }

    /// The stamp to leave on an object: its own if that will do.
    pub fn stamp_over(&self, meta: &Meta) -> Stamp {
        Stamp::read(meta)
            .filter(|stamp| self.is_stamped(stamp))
            .unwrap_or_else(|| self.stamp.clone())
    }

    /// A rotation does not rewrite the holders of a TrustBundle that it leaves as it was.
    fn is_stamped(&self, stamp: &Stamp) -> bool {
        *stamp == self.stamp
            || (self.named && (&stamp.ca_id, &stamp.hash) == (&self.stamp.ca_id, &self.stamp.hash))
    }
}

/// The JSON pointers of the parts of an object that have a `caBundle`, or why it can have none.
pub fn client_configs(resource: Resource, object: &Value) -> Result<Vec<String>, &'static str> {
    match resource {
        Resource::CRD if text(object, "/spec/conversion/strategy") == "Webhook" => {
            Ok(vec!["/spec/conversion/webhook/clientConfig".into()])
        }
        Resource::CRD => Err("it has no conversion webhook, so there is no caBundle to fill"),
        Resource::API_SERVICE if object["spec"]["insecureSkipTLSVerify"] == true => {
            Err("Kubernetes allows no caBundle beside insecureSkipTLSVerify; remove that field")
        }
        Resource::API_SERVICE if object["spec"]["service"].is_null() => {
            Err("Kubernetes allows no caBundle on an APIService without a service")
        }
        Resource::API_SERVICE => Ok(vec!["/spec".into()]),
        _ => {
            let count = object["webhooks"].as_array().map_or(0, Vec::len);
            Ok((0..count).map(|index| format!("/webhooks/{index}/clientConfig")).collect())
        }
    }
}

pub fn asks_for_bundle(meta: &Meta) -> bool {
    meta.openshift("inject-cabundle").map_or_else(
        || meta.annotation(BUNDLE).is_some(),
        |value| value.eq_ignore_ascii_case("true"),
    )
}

fn asks_for_legacy_bundle(meta: &Meta) -> bool {
    meta.name == "openshift-service-ca.crt"
        && meta
            .annotation(&format!("{ALPHA}inject-vulnerable-legacy-cabundle"))
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn is_data_key(key: &str) -> bool {
    let plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    plain && (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..")
}
