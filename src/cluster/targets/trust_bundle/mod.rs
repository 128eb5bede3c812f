//! Custom CA bundles: works out each TrustBundle, hands it to the injector and the copies, and
//! reports on it.

mod assembly;
mod copies;
mod last_good;
mod openshift;
mod placement;
mod resource;
mod sources;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use self::assembly::Assembly;
pub use self::copies::{COPY_OF, is_copy};
use self::last_good::SourceCache;
use self::placement::{Layout, Placement};
use self::resource::{Format, Source, Spec, Status, TRUST_BUNDLE};
pub use self::sources::value_bytes;
use crate::cluster::api::{Key, Meta, Resource};
use crate::cluster::reconcile::{
    Bundles, Content, Context, Controller, Failure, Kind, Named, Outcome, Target,
};
use crate::pki::{Bundle, java_objection};

pub fn start(context: &Context) {
    let placement = Arc::new(Placement::default());
    let copies = Controller::start(context, copies::Copies(Arc::clone(&placement)));
    let kind =
        TrustBundles { bundles: Arc::clone(&context.bundles), placement: Arc::clone(&placement) };
    placement.start(context, Controller::start(context, kind), copies);
    if context.settings.openshift_bundles {
        context.tasks.spawn(openshift::install(context.clone()));
    }
}

/// Nothing tells us when the machine's roots change.
const REREAD_SYSTEM_ROOTS: SignedDuration = SignedDuration::from_mins(5);

struct TrustBundles {
    bundles: Arc<Bundles>,
    placement: Arc<Placement>,
}

#[async_trait]
impl Kind for TrustBundles {
    fn resource(&self) -> Resource {
        TRUST_BUNDLE
    }

    fn reads(&self) -> &'static [Resource] {
        &[Resource::CONFIG_MAP, Resource::SECRET]
    }

    fn selects(&self, _meta: &Meta) -> bool {
        true
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let Some(object) = target.object().await? else { return Ok(Outcome::Current) };
        let spec = Spec::deserialize(&object["spec"])
            .map_err(|error| Failure::refused("InvalidSpec", error))?;
        let has_service_ca =
            spec.sources.iter().any(|source| matches!(source, Source::ServiceCa {}));
        target.carries_bundle = has_service_ca;

        let cache = SourceCache::open(target, &object).await?;
        let readings = sources::read(target, &spec.sources).await;
        let mut assembly = Assembly::new(&spec.sources, readings, cache.last_good());
        // Kept before it is published, so that no restart can take a bundle back.
        match cache.keep(target, &assembly.last_good).await {
            Ok(()) => {}
            Err(Failure::Stale) => return Err(Failure::Stale),
            Err(failure) => assembly.faults.push((
                "NotKept",
                format!("the sources' last good content cannot be kept: {failure}"),
            )),
        }

        let bundle =
            Bundle::new(target.state.authorities.without_compromised(&assembly.certificates));
        let is_cluster_wide = spec.target.as_ref().is_some_and(|it| it.cluster_trust_bundle);
        let named = match assembly.faults.first() {
            Some((_, fault)) if assembly.certificates.is_empty() => Named::Unavailable(format!(
                "the TrustBundle {} has no content: {fault}",
                target.key
            )),
            _ => Named::Ready(Content {
                bundle: bundle.clone(),
                generation: target.state.authorities.generation,
                has_service_ca,
                cluster_wide: is_cluster_wide.then(|| resource::owner(&object).into()),
            }),
        };
        self.bundles.set(&target.key.name, named.clone());
        let (layout, fault) = Layout::new(&object, spec.target.as_ref(), named);
        let placed = self.placement.place(&target.context, &target.key.name, layout);
        // From here on it is for its targets to hold a rotation back, unless some of them are not
        // known.
        target.carries_bundle &= fault.is_some() || placed != Ok(true);
        assembly.faults.extend(fault.map(|cause| ("InvalidTarget", cause)));
        assembly.faults.extend(placed.clone().err().map(|cause| ("NamespacesUnreadable", cause)));

        if is_cluster_wide && !target.context.settings.kubernetes_signers {
            let cause = "target.clusterTrustBundle needs `serve --kubernetes-signers`";
            assembly.faults.push(("InvalidTarget", cause.into()));
        }

        let mut remarks: Vec<_> = assembly.faults.iter().map(|(_, fault)| fault.clone()).collect();
        if spec.target.as_ref().is_some_and(|target| target.formats.contains(&Format::Pkcs12))
            && let Some(left_out) = left_out_of_trust_store(&bundle)
        {
            target.warn("LeftOutOfTrustStore", &left_out);
            remarks.push(left_out);
        }
        let message = remarks.join(". ");
        let reason = assembly.faults.first().map(|(reason, _)| *reason);
        let mut reported = object.clone();
        reported["status"] = json!(Status {
            conditions: vec![ready(&object, &bundle, reason, &message)],
            certificates: bundle.certificates().len().try_into().unwrap_or(u32::MAX),
            sha256: if bundle.is_empty() { String::new() } else { bundle.sha256().into() },
            sources: assembly.sources,
        });
        target.update_status(TRUST_BUNDLE, &object, &reported).await?;

        match reason {
            Some(reason) => Err(Failure::retry(reason, message)),
            None if placed == Ok(false) => Ok(Outcome::Waiting),
            None if spec.sources.iter().any(|source| matches!(source, Source::SystemRoots {})) => {
                Ok(Outcome::Until(Timestamp::now() + REREAD_SYSTEM_ROOTS))
            }
            None => Ok(Outcome::Current),
        }
    }

    fn listed(&self, targets: &[Key]) {
        self.bundles.listed(targets.iter().map(|key| key.name.clone()));
    }

    fn forget(&self, key: &Key) {
        self.bundles.remove(&key.name);
        self.placement.remove(&key.name);
    }
}

fn left_out_of_trust_store(bundle: &Bundle) -> Option<String> {
    let odd = bundle.certificates().iter().filter_map(|certificate| {
        Some(format!("\"{}\" ({})", certificate.subject(), java_objection(certificate)?))
    });
    let odd = odd.take(5).collect::<Vec<_>>().join(", ");
    (!odd.is_empty()).then(|| format!("truststore.p12 leaves out what Java cannot read: {odd}"))
}

fn ready(object: &Value, bundle: &Bundle, fault: Option<&str>, message: &str) -> Condition {
    let (status, reason, message) = match fault {
        Some(reason) => ("False", reason, message),
        None if bundle.is_empty() => ("True", "Empty", "no source has a certificate to give"),
        None => ("True", "Current", message),
    };
    let before = Condition::deserialize(&object["status"]["conditions"][0])
        .ok()
        .filter(|before| before.status == status);
    Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: object["metadata"]["generation"].as_i64(),
        last_transition_time: before
            .map_or_else(|| Time(Timestamp::now()), |before| before.last_transition_time),
    }
}
