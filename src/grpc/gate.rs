//! What every call passes: its credential is checked, and it takes one of a bounded set of places.

use std::{hash::Hash, sync::Arc, time::Duration};

use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use hyper::body::Incoming;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};

use super::{
    body::{Reply, Upload},
    connections::Call,
    services::Services,
};
use crate::authority::{Ca, Error, Place, Pool};

pub const MAX_STREAMS: u16 = 8192;
const MAX_CALLS: usize = 2048;
/// Each may buffer a message of the largest size.
const MAX_LARGE_REQUESTS: usize = 32;
/// Each may take megabytes, from the first read until it is sent. Further calls wait their turn.
const MAX_LARGE_REPLIES: usize = 16;
/// Ends a call whose request never arrives. A stream must only begin within it.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// How a method is admitted. Each lane has its own places, so that a flood in one starves no other.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Lane {
    Health,
    PublicCall,
    PublicStream,
    Call,
    Stream,
}

impl Lane {
    /// Whatever is not listed as public needs a credential, methods yet to be added included.
    fn of(path: &str) -> Self {
        match path {
            "/grpc.health.v1.Health/Check" => Self::Health,
            "/serviceca.v1.TrustService/GetBundle" | "/serviceca.v1.TrustService/GetCrl" => {
                Self::PublicCall
            }
            "/serviceca.v1.TrustService/WatchBundle"
            | "/grpc.health.v1.Health/Watch"
            | "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => {
                Self::PublicStream
            }
            "/serviceca.v1.CertificateService/WatchCertificate"
            | "/serviceca.v1.AdminService/CreateBackup" => Self::Stream,
            _ => Self::Call,
        }
    }

    fn is_public(self) -> bool {
        matches!(self, Self::Health | Self::PublicCall | Self::PublicStream)
    }

    fn is_stream(self) -> bool {
        matches!(self, Self::PublicStream | Self::Stream)
    }
}

fn has_large_reply(path: &str) -> bool {
    matches!(
        path,
        "/serviceca.v1.CertificateService/ListCertificates"
            | "/serviceca.v1.AdminService/ListAuditEvents"
            | "/serviceca.v1.AdminService/GetStatus"
            | "/serviceca.v1.TrustService/GetCrl"
    )
}

/// Stands between the connections and the services.
pub struct Gate {
    ca: Ca,
    services: Services,
    health: Pool,
    public_calls: Pool,
    public_streams: Pool,
    calls: Pool,
    streams: Pool,
    large_requests: Pool,
    public_large_replies: Pool,
    large_replies: Pool,
    stop: CancellationToken,
}

impl Gate {
    pub fn new(ca: Ca, services: Services, stop: CancellationToken) -> Self {
        Self {
            ca,
            services,
            health: Pool::new(MAX_CALLS),
            public_calls: Pool::new(MAX_CALLS),
            public_streams: Pool::new(MAX_STREAMS.into()),
            calls: Pool::new(MAX_CALLS),
            streams: Pool::new(MAX_STREAMS.into()),
            large_requests: Pool::new(MAX_LARGE_REQUESTS),
            public_large_replies: Pool::new(MAX_LARGE_REPLIES),
            large_replies: Pool::new(MAX_LARGE_REPLIES),
            stop,
        }
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        call: Call,
    ) -> Response<Reply> {
        let lane = Lane::of(request.uri().path());
        let outcome = timeout(CALL_TIMEOUT, self.pass(request, lane, &call)).await;
        let (response, places) = match outcome {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => (Status::from(error).into_http(), Vec::new()),
            Err(_) => (Status::deadline_exceeded("the call took too long").into_http(), Vec::new()),
        };
        let stop = lane.is_stream().then(|| self.stop.child_token());
        response.map(|body| Reply::new(body, call, places, stop))
    }

    /// Refuses before the request's message is read, so that a refusal costs little.
    async fn pass(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
        lane: Lane,
        call: &Call,
    ) -> Result<(Response<Body>, Vec<Place>), Error> {
        let (pool, what) = match lane {
            Lane::Health => (&self.health, "health checks"),
            Lane::PublicCall => (&self.public_calls, "calls"),
            Lane::PublicStream => (&self.public_streams, "streams"),
            Lane::Call => (&self.calls, "calls"),
            Lane::Stream => (&self.streams, "streams"),
        };
        let (peer, is_large) = (call.peer(), has_large_reply(request.uri().path()));
        if lane.is_public() {
            let mut places = vec![self.take(pool, peer.ip(), what)?];
            if is_large {
                places.push(self.public_large_replies.turn(peer.ip()).await);
            }
            return Ok((self.services.call(request.map(Body::new)).await, places));
        }
        let session = self.ca.authenticate(bearer(request.headers()), Some(peer)).await?;
        call.mark_authenticated();
        let mut places = vec![self.take(pool, &session.caller.name, what)?];
        if is_large {
            places.push(self.large_replies.turn(&session.caller.name).await);
        }
        let (gate, caller) = (self.clone(), session.caller.name.clone());
        let make_room = move || Ok(gate.take(&gate.large_requests, &caller, "large requests")?);
        request.extensions_mut().insert(session);
        let request = request.map(|body| Body::new(Upload::new(body, make_room)));
        Ok((self.services.call(request).await, places))
    }

    fn take(&self, pool: &Pool, holder: impl Hash, what: &str) -> Result<Place, Error> {
        pool.take(holder).ok_or_else(|| {
            let error =
                Error::Overloaded(format!("too many {what} are under way: try again later"));
            self.ca.counters().refused(&error);
            error
        })
    }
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
                let lane = Lane::of(&path);
                assert_eq!(lane.is_public(), service.name() == "TrustService", "{path}");
                assert_eq!(lane.is_stream(), method.server_streaming(), "{path}");
            }
        }
        assert_eq!(Lane::of("/serviceca.v1.TrustService/AddedLater"), Lane::Call);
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
