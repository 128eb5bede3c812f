//! Keeps a ClusterTrustBundle for each signer, and for each TrustBundle that asks for one.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::signer::Signer;
use crate::{
    cluster::{
        api::{Key, Meta, Resource, annotate, text},
        reconcile::{Context, Controller, Failure, Kind, Named, Outcome, Stamp, Target},
        targets::trust_bundle::{COPY_OF, is_copy},
    },
    pki::{Bundle, Certificate},
};

pub fn start(context: &Context, resource: Resource) {
    let controller = Controller::start_wanting(context, ClusterTrustBundles(resource));
    let mut catalogue = context.bundles.watch();
    context.tasks.spawn(async move {
        loop {
            let asked = catalogue.borrow_and_update().cluster_wide();
            controller.want(
                Signer::ALL.map(name_of).into_iter().chain(asked).map(Key::cluster).collect(),
            );
            if catalogue.changed().await.is_err() {
                return;
            }
        }
    });
}

fn name_of(signer: Signer) -> String {
    format!("{}:root", signer.name().replace('/', ":"))
}

struct ClusterTrustBundles(Resource);

#[async_trait]
impl Kind for ClusterTrustBundles {
    fn resource(&self) -> Resource {
        self.0
    }

    fn selects(&self, meta: &Meta) -> bool {
        is_copy(meta)
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let (name, found) = (target.key.name.clone(), target.object().await?);
        let blank = json!({"apiVersion": self.0.api_version, "kind": self.0.kind, "metadata": {"name": name}});
        let mut wanted = found.clone().unwrap_or(blank);
        let roots = match Signer::ALL.into_iter().find(|signer| name_of(*signer) == name) {
            Some(signer) => {
                wanted["spec"]["signerName"] = signer.name().into();
                target.state.bundle.certificates().to_vec()
            }
            None if found.is_some() && !is_copy(&target.meta) => {
                target.carries_bundle = false;
                return Err(Failure::refused(
                    "NotOurs",
                    "service-ca did not make this, so its TrustBundle is not copied here",
                ));
            }
            None => match copy(target, &mut wanted) {
                Some(roots) => roots,
                None => return Ok(Outcome::Waiting),
            },
        };
        // The API server takes only CAs, and at least one.
        let bundle = Bundle::new(roots.into_iter().filter(Certificate::is_ca));
        wanted["spec"]["trustBundle"] = bundle.pem().into();
        let meta = target.meta.clone();
        let stamp = target.stamp(&bundle);
        if Stamp::read(&meta)
            .is_none_or(|held| (held.ca_id, held.hash) != (stamp.ca_id.clone(), stamp.hash.clone()))
        {
            target.check_not_ahead(&meta).await?;
            stamp.write(&mut wanted);
        }
        match found {
            Some(found) if bundle.is_empty() => target.delete(self.0, &found).await?,
            Some(found) => drop(target.update(self.0, &found, &wanted).await?),
            None if bundle.is_empty() => {}
            None => target.create(self.0, &wanted).await?,
        }
        Ok(Outcome::Current)
    }
}

/// The roots of the TrustBundle of the same name. `None` while those are being worked out.
fn copy(target: &mut Target, object: &mut Value) -> Option<Vec<Certificate>> {
    let name = target.key.name.clone();
    match target.bundle(&name) {
        Named::Unknown => None,
        Named::Ready(content) => {
            target.carries_bundle = content.has_service_ca;
            let Some(owner) = content.cluster_wide else { return Some(Vec::new()) };
            annotate(object, COPY_OF, Some(&name));
            object["metadata"]["ownerReferences"] = json!([*owner]);
            (content.generation >= target.state.authorities.generation)
                .then(|| content.bundle.certificates().to_vec())
        }
        // It keeps what it has, until the garbage collector takes it with its TrustBundle.
        Named::Unavailable(_) => {
            target.carries_bundle = false;
            let held = Certificate::parse_all(text(object, "/spec/trustBundle").as_bytes());
            Some(target.state.authorities.without_compromised(&held.unwrap_or_default()))
        }
    }
}
