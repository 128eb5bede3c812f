//! Installs the resource types that we serve.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::api::{ApiError, Key, Resource, backoff, text};
use crate::cluster::reconcile::Context;

const OWNER: &str = "app.kubernetes.io/name";

/// Creates or upgrades a CRD, once a term: were it recreated whenever it goes, nobody could uninstall us.
pub async fn install(context: Context, crd: Value) {
    if !context.settings.installer {
        // The watch of its resource warns if it is missing.
        return;
    }
    let key = Key::of(&crd);
    for failures in 0.. {
        context.guard.opened().await;
        let problem = ensure_crd(&context, &key, &crd)
            .await
            .err()
            .map(|error| format!("cannot install the CustomResourceDefinition {key}: {error}"));
        if problem.is_some() || failures > 0 {
            context.reports.set_problem("Installer", problem.clone());
        }
        let Some(problem) = problem else { return };
        if failures == 0 {
            tracing::warn!("{problem}");
        }
        tokio::time::sleep(backoff(Duration::from_secs(1), Duration::from_secs(60), failures))
            .await;
    }
}

async fn ensure_crd(context: &Context, key: &Key, crd: &Value) -> Result<(), ApiError> {
    let found = context.api.get(Resource::CRD, key).await?;
    match found {
        _ if !context.guard.is_leader() => return Err(ApiError::Stalled),
        Some(found) if contains(&found["spec"], &crd["spec"]) => return Ok(()),
        // cert-manager's own definitions are used as they are.
        Some(found)
            if found["metadata"]["labels"][OWNER] != crd["metadata"]["labels"][OWNER]
                && crd["spec"]["group"] != "service-ca.dev" =>
        {
            return Ok(());
        }
        Some(found) => {
            let operations = vec![json!({"op": "replace", "path": "/spec", "value": crd["spec"]})];
            context
                .api
                .patch(
                    Resource::CRD,
                    key,
                    "",
                    text(&found, "/metadata/resourceVersion"),
                    operations,
                )
                .await?
        }
        None => context.api.create(Resource::CRD, crd).await?,
    };
    tracing::info!("installed the CustomResourceDefinition {key}");
    Ok(())
}

/// Whether `found` says all that `wanted` does. The API server adds defaults, and leaves out what is empty.
fn contains(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, wanted)| contains(&found[name], wanted))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len()
                && found.iter().zip(wanted).all(|(found, wanted)| contains(found, wanted))
        }
        (Value::Number(found), Value::Number(wanted)) => found.as_f64() == wanted.as_f64(),
        (Value::Null, _) => {
            [Value::Null, json!([]), json!(""), json!(false), json!(0)].contains(wanted)
        }
        _ => found == wanted,
    }
}
