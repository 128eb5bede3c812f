//! Has each call admitted by the CA, and hands it to its service.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, response::IntoResponse};
use futures::FutureExt;
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Version,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::Either;
use hyper::body::Incoming;
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::{
    body::{Lent, Reply, Upload, discard},
    services::{ISSUE_CERTIFICATES, ISTIO, Services, Unverified},
};
use crate::{
    api::AS_HEADER,
    ca::{Admission, Credential, Error, Holder, Load, Permit},
    listener::Call,
    wire::connect::{self, Form, Misfit},
};

/// Ends a call whose request never arrives. A stream must only begin within it.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// The API server waits no longer.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// Public, but a rotation waits only for a caller that is known.
const WATCH_CRLS: &str = "/serviceca.v1.TrustService/WatchCrls";

/// Tells a browser or curl what this port is.
pub const WRONG_PROTOCOL: &str = "\
This is the gRPC port of service-ca, a certificate authority. It speaks only TLS.
Use the `service-ca` command, `grpcurl -cacert ca.crt HOST:PORT list`, or POST JSON to
https://HOST:PORT/serviceca.v1.SERVICE/METHOD. For a browser, run `service-ca console`.
/ca.crt, /healthz and /metrics are on its HTTP port, which is 8080 by default.
";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Method {
    is_public: bool,
    load: Load,
}

impl Method {
    /// Whatever is not listed as public needs a credential, methods yet to be added included.
    fn of(path: &str) -> Self {
        let (is_public, load) = match path {
            "/grpc.health.v1.Health/Check" => (true, Load::HealthCheck),
            "/serviceca.v1.TrustService/GetBundle"
            | "/serviceca.v1.TrustService/GetCrl"
            | "/serviceca.v1.TrustService/GetCrls" => (true, Load::Call),
            "/serviceca.v1.TrustService/WatchBundle"
            | "/serviceca.v1.TrustService/ExportCrls"
            | WATCH_CRLS
            | "/grpc.health.v1.Health/Watch"
            | "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => {
                (true, Load::Stream)
            }
            "/serviceca.v1.CertificateService/WatchCertificate"
            | "/serviceca.v1.AdminService/WatchAuditEvents"
            | "/serviceca.v1.AdminService/ExportAuditTrail"
            | "/serviceca.v1.AdminService/CreateBackup" => (false, Load::Stream),
            ISSUE_CERTIFICATES => (false, Load::RequestStream),
            _ => (false, Load::Call),
        };
        Self { is_public, load }
    }
}

fn has_large_reply(path: &str) -> bool {
    matches!(
        path,
        "/serviceca.v1.CertificateService/ListCertificates"
            | "/serviceca.v1.AdminService/GetExpiryForecast"
            | "/serviceca.v1.AdminService/ListAuditEvents"
            | "/serviceca.v1.AdminService/GetStatus"
            | "/serviceca.v1.AdminService/GetTree"
            | "/serviceca.v1.AuthorityService/SyncSubordinate"
            | "/serviceca.v1.TrustService/GetCrl"
            | "/serviceca.v1.TrustService/GetCrls"
            | "/serviceca.v1.TrustService/ExportCrls"
    )
}

pub struct Dispatcher {
    pub admission: Arc<Admission>,
    pub services: Arc<Services>,
    pub webhook: Option<Router>,
    pub stop: CancellationToken,
}

impl Dispatcher {
    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        call: Call,
    ) -> Response<Either<Reply, Body>> {
        if !is_grpc(request.headers()) {
            return Box::pin(self.answer_http(request, call)).await.map(Either::Right);
        }
        if request.version() != Version::HTTP_2 || !self.services.has_method(request.uri().path()) {
            let status = Status::unimplemented("this server has no such method");
            return status.into_http().map(Either::Right);
        }
        self.call_method(request.map(|body| Lent::new(body, None)), call).await.map(Either::Left)
    }

    async fn answer_http(&self, request: Request<Incoming>, call: Call) -> Response<Body> {
        let holder = Holder::Anonymous(call.peer().ip());
        let (lender, mut returned) = oneshot::channel();
        let request = request.map(|body| Lent::new(body, Some(lender)));
        let response = match request.uri().path() {
            path if self.services.has_method(path) && path != ISTIO => {
                self.call_in_connect(request, call).await
            }
            path if path.starts_with("/serviceca.") => {
                drop(request);
                Misfit::NO_METHOD.into_response()
            }
            _ => self.call_webhook(request, &call).await.unwrap_or_else(wrong_protocol),
        };
        if !response.status().is_success()
            && let Ok(rest) = returned.try_recv()
            && let Ok(_permit) = self.admission.take(holder, Load::Call)
        {
            discard(rest).await;
        }
        response
    }

    async fn call_in_connect(&self, mut request: Request<Lent>, call: Call) -> Response<Body> {
        match Form::of(&request) {
            Ok(Form::Unary(unary)) => {
                request.extensions_mut().insert(unary);
                let response = self.call_method(request, call).await;
                match Status::from_header_map(response.headers()) {
                    Some(status) => connect::refusal(&status),
                    None => response.map(Body::new),
                }
            }
            Ok(Form::Stream) => {
                connect::stream(self.call_method(request, call).await.map(Body::new))
            }
            Err(misfit) => misfit.into_response(),
        }
    }

    async fn call_method(&self, request: Request<Lent>, call: Call) -> Response<Reply> {
        let method = Method::of(request.uri().path());
        let began = Instant::now();
        let asked = asked_timeout(request.headers()).or(connect::asked_timeout(request.headers()));
        let patience = asked.map_or(CALL_TIMEOUT, |asked| asked.min(CALL_TIMEOUT));
        let outcome = timeout(patience, self.dispatch(request, method, &call)).await;
        let (response, permits) = match outcome {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => (Status::from(error).into_http(), Vec::new()),
            Err(_) => (too_long().into_http(), Vec::new()),
        };
        let end = method.load.is_stream().then(|| {
            let stop = self.stop.child_token();
            let left = asked.unwrap_or(Duration::MAX);
            let stopped = timeout(left.saturating_sub(began.elapsed()), stop.cancelled_owned());
            let status = |_| Status::unavailable("the server is shutting down");
            stopped.map(move |outcome| outcome.map_or_else(|_| too_long(), status)).boxed()
        });
        response.map(|body| Reply::new(body, call, permits, end))
    }

    /// `None` if the request is not for the webhook. The API server calls it with no credential.
    async fn call_webhook(&self, request: Request<Lent>, call: &Call) -> Option<Response<Body>> {
        let webhook = self.webhook.clone()?;
        let admission = self.admission.clone();
        let address = call.peer().ip();
        let response = match admission.take(Holder::Anonymous(address), Load::Call) {
            Ok(_permit) => {
                let make_room =
                    move || Ok(admission.take(Holder::Anonymous(address), Load::LargeRequest)?);
                let answer = webhook.oneshot(request.map(|body| Upload::new(body, make_room)));
                match timeout(WEBHOOK_TIMEOUT, answer).await {
                    Ok(Ok(response)) => response,
                    Err(_) => StatusCode::REQUEST_TIMEOUT.into_response(),
                }
            }
            Err(_) => StatusCode::TOO_MANY_REQUESTS.into_response(),
        };
        (response.status() != StatusCode::NOT_FOUND).then(|| response.map(Body::new))
    }

    /// Refuses before the request's message is read, so that a refusal costs little.
    async fn dispatch(
        &self,
        mut request: Request<Lent>,
        Method { is_public, load }: Method,
        call: &Call,
    ) -> Result<(Response<Body>, Vec<Arc<Permit>>), Error> {
        let admission = self.admission.clone();
        let peer = call.peer();
        let is_large = has_large_reply(request.uri().path());
        let credential = Credential {
            bearer: bearer(request.headers()),
            chosen_token: request.headers().get(AS_HEADER).and_then(|name| name.to_str().ok()),
            certificate: call.certificate(),
            peer: Some(peer),
            connected_at: Some(call.connected_at()),
            is_for_mesh: request.uri().path() == ISTIO,
        };
        if is_public {
            // A token that has run out must not keep its verifier from new CRLs.
            if request.uri().path() == WATCH_CRLS
                && (credential.bearer.is_some() || credential.certificate.is_some())
            {
                match admission.admit(credential, load).await {
                    Ok(session) => {
                        call.mark_authenticated();
                        let permits = vec![session.permit.clone()];
                        request.extensions_mut().insert(session);
                        return Ok((self.services.call(request.map(Body::new)).await, permits));
                    }
                    Err(error) if error.kind().is_refusal() => {}
                    Err(_) => _ = request.extensions_mut().insert(Unverified),
                }
            }
            let holder = Holder::Anonymous(peer.ip());
            let mut permits = vec![admission.take(holder, load)?.into()];
            if is_large {
                permits.push(admission.queue(holder, Load::LargeReply).await.into());
            }
            return Ok((self.services.call(request.map(Body::new)).await, permits));
        }
        let session = admission.admit(credential, load).await?;
        call.mark_authenticated();
        let mut permits = vec![session.permit.clone()];
        let principal = session.caller().principal.clone();
        if is_large {
            permits.push(admission.queue(Holder::Known(&principal), Load::LargeReply).await.into());
        }
        let make_room = move || Ok(admission.take(Holder::Known(&principal), Load::LargeRequest)?);
        request.extensions_mut().insert(session);
        let request = match request.uri().path() {
            // It finds room for each of its messages by itself.
            ISSUE_CERTIFICATES => request.map(Body::new),
            _ => request.map(|body| Body::new(Upload::new(body, make_room))),
        };
        Ok((self.services.call(request).await, permits))
    }
}

fn wrong_protocol() -> Response<Body> {
    let mut response = Response::new(Body::new(WRONG_PROTOCOL.to_owned()));
    *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

fn too_long() -> Status {
    Status::deadline_exceeded("the call took too long")
}

fn is_grpc(headers: &HeaderMap) -> bool {
    let rest =
        headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    // Not gRPC-Web, whose client could not read the reply to a call that had been made.
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// The header `grpc-timeout`: up to eight digits, and a unit.
fn asked_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn only_the_trust_service_is_public_and_every_stream_is_known_as_one() {
        let files = FileDescriptorSet::decode(crate::api::DESCRIPTORS).unwrap().file;
        let services: Vec<_> = files.iter().flat_map(|file| &file.service).collect();
        assert!(services.len() >= 4);
        for service in services {
            for method in &service.method {
                let path = format!("/serviceca.v1.{}/{}", service.name(), method.name());
                let Method { is_public, load } = Method::of(&path);
                assert_eq!(is_public, service.name() == "TrustService", "{path}");
                assert_eq!(load.is_stream(), method.server_streaming(), "{path}");
            }
        }
        assert!(!Method::of("/serviceca.v1.TrustService/AddedLater").is_public);
    }

    #[test]
    fn the_scheme_is_bearer_in_any_case() {
        for (value, token) in [
            ("Bearer sca_1", Some("sca_1")),
            ("bearer  sca_1 ", Some("sca_1")),
            ("Basic sca_1", None),
            ("Bearer ", None),
            ("sca_1", None),
        ] {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
            assert_eq!(bearer(&headers), token, "{value}");
        }
    }
}
