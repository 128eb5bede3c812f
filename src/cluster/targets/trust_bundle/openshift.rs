//! The TrustBundle that gives every namespace OpenShift's `openshift-service-ca.crt`.

use std::time::Duration;

use serde_json::json;

use super::resource::TRUST_BUNDLE;
use crate::cluster::api::backoff;
use crate::cluster::reconcile::Context;

const NAME: &str = "openshift-service-ca.crt";

/// The service creates it, since one `kubectl apply` cannot create both a type and an object of it.
/// One that exists stays as its owner has changed it.
pub async fn install(context: Context) {
    let bundle = json!({
        "apiVersion": TRUST_BUNDLE.api_version,
        "kind": TRUST_BUNDLE.kind,
        "metadata": {"name": NAME},
        "spec": {"sources": [{"serviceCA": {}}], "target": {}},
    });
    for failures in 0.. {
        context.guard.opened().await;
        let created = context.api.create(TRUST_BUNDLE, &bundle).await;
        let failure = created.err().filter(|error| !error.is_conflict());
        let problem = failure.map(|error| format!("cannot create the TrustBundle {NAME}: {error}"));
        context.reports.set_problem("OpenShiftBundles", problem.clone());
        if problem.is_none() {
            return;
        }
        tokio::time::sleep(backoff(Duration::from_secs(1), Duration::from_mins(1), failures)).await;
    }
}
