//! The plain HTTP port: probes, metrics, and downloads of the bundle, the CRLs and the issuers.

mod listener;
mod metrics;
mod progress;

use axum::{
    Router,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{net::TcpListener, sync::watch};

pub use self::progress::Progress;
use crate::{
    ca::ErrorKind,
    pki::{AuthorityId, svid_authority},
};

/// Serves until dropped.
pub async fn serve(listener: TcpListener, progress: watch::Receiver<Progress>) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/ca.crt", get(bundle))
        .route("/spiffe-bundle.json", get(spiffe_bundle))
        .route("/crl/{authority}", get(crl))
        .route("/issuer/{authority}", get(issuer))
        .with_state(progress);
    listener::serve(listener, routes).await;
}

type Shared = State<watch::Receiver<Progress>>;
type Refusal = (StatusCode, String);

async fn readiness(State(progress): Shared) -> Result<&'static str, Refusal> {
    let progress = progress.borrow();
    progress.readiness().map_err(unavailable)?;
    // Still 200: taking every replica out of its Service would stop the bundle too.
    let can_issue = progress.ca.as_ref().is_some_and(|ca| *ca.mirror.can_issue().borrow());
    Ok(if can_issue {
        "ok\n"
    } else {
        "serving the bundle, but unable to issue: see `service-ca status`\n"
    })
}

async fn metrics(State(progress): Shared) -> Result<Response, StatusCode> {
    let progress = progress.borrow().clone();
    let text = metrics::scrape(&progress).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

async fn bundle(State(progress): Shared) -> Result<Response, Refusal> {
    let state = progress.borrow().publisher().map_err(unavailable)?.mirror.state();
    Ok(([(CONTENT_TYPE, "application/x-pem-file")], state.bundle.pem().to_owned()).into_response())
}

async fn spiffe_bundle(State(progress): Shared) -> Result<Response, Refusal> {
    let ca = progress.borrow().publisher().map_err(unavailable)?.clone();
    if !ca.issuance.gives_spiffe_ids() {
        return Err((StatusCode::NOT_FOUND, "this CA was started without --trust-domain\n".into()));
    }
    let state = ca.mirror.state();
    let bundle = serde_json::json!({
        "keys": Vec::from_iter(state.bundle.certificates().iter().filter_map(svid_authority)),
        "spiffe_sequence": state.authorities.generation,
        // A reader that follows the hint has a new root before that signs.
        "spiffe_refresh_hint": (ca.renewals.schedule.propagation_delay.as_secs() / 2).clamp(1, 300),
    });
    Ok(([(CONTENT_TYPE, "application/json")], bundle.to_string()).into_response())
}

async fn crl(State(progress): Shared, Path(authority): Path<String>) -> Result<Response, Refusal> {
    let ca = progress.borrow().publisher().map_err(unavailable)?.clone();
    match ca.crls.get(Some(authority_id(&authority)?)).await {
        Ok(der) => Ok(([(CONTENT_TYPE, "application/pkix-crl")], der).into_response()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Precondition) => {
            Err((StatusCode::NOT_FOUND, format!("{error}\n")))
        }
        Err(error) => Err(unavailable(error.to_string())),
    }
}

async fn issuer(State(progress): Shared, Path(id): Path<String>) -> Result<Response, Refusal> {
    let state = progress.borrow().publisher().map_err(unavailable)?.mirror.state();
    let found = state.authorities.find(authority_id(&id)?).filter(|it| it.is_ours());
    let found = found.ok_or((StatusCode::NOT_FOUND, "no such authority signs here\n".into()))?;
    Ok(([(CONTENT_TYPE, "application/pkix-cert")], found.certificate.der().to_vec())
        .into_response())
}

fn authority_id(text: &str) -> Result<AuthorityId, Refusal> {
    text.parse().map_err(|_| (StatusCode::NOT_FOUND, "an authority's id is 16 hex digits\n".into()))
}

fn unavailable(reason: String) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, reason + "\n")
}
