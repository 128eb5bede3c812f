//! Accepts connections and speaks TLS and HTTP/2 on them.
//!
//! tonic's own server fixes its certificate at start, and bounds no connections.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, server::NoServerSessionStorage};
use tokio::{
    net::{TcpListener, TcpStream},
    select,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::{
    ServingCertificate,
    coalescing::Coalescing,
    connections::{Connection, Connections},
    dispatch::Dispatcher,
    services::Services,
    signpost,
};
use crate::ca::{Ca, Load};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection with no call for this long is asked to leave. Clients reconnect unasked.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a connection that was asked to leave may stay without a call.
const LINGER: Duration = Duration::from_secs(1);
/// A silent peer is pinged after this long, and dropped after as long again without an answer.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Well inside the 30 seconds that Kubernetes gives a pod.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// What a stream may queue for a reader that has stopped.
const SEND_BUFFER: usize = 32 * 1024;
/// Clients cancel calls in bursts when deadlines pass; HTTP/2's default takes 20 for an attack.
const CANCELLED_BEFORE_ACCEPTED: usize = 1024;

/// Offered only so that such a client can be told where it is.
const HTTP_1: &[u8] = b"http/1.1";

/// The gRPC endpoint.
pub struct Server {
    tls: TlsAcceptor,
    http: http2::Builder<TokioExecutor>,
    dispatcher: Arc<Dispatcher>,
    stop: CancellationToken,
}

impl Server {
    pub fn new(
        ca: Arc<Ca>,
        certificate: ServingCertificate,
        stop: CancellationToken,
    ) -> Result<Self, SetupError> {
        let mut tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificate));
        tls.alpn_protocols = vec![b"h2".to_vec(), HTTP_1.to_vec()];
        // Connections are long-lived, and a resumed one would skip the check of a replaced root.
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;

        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            // Above any one caller's share, so that the excess is refused and not left waiting.
            .max_concurrent_streams(Load::Stream.limit() as u32)
            .max_pending_accept_reset_streams(CANCELLED_BEFORE_ACCEPTED)
            .max_send_buf_size(SEND_BUFFER)
            .auto_date_header(false);

        let (admission, services) = (ca.admission.clone(), Services::new(ca)?);
        let dispatcher = Arc::new(Dispatcher { admission, services, stop: stop.clone() });
        Ok(Self { tls: Arc::new(tls).into(), http, dispatcher, stop })
    }

    /// Serves until stopped, then ends the streams and lets the calls under way finish.
    pub async fn run(self, mut listener: TcpListener) {
        let server = Arc::new(self);
        let mut connections = Connections::new();
        // axum's `accept` waits out errors such as running out of file descriptors.
        while let Some((stream, peer)) =
            server.stop.run_until_cancelled(axum::serve::Listener::accept(&mut listener)).await
        {
            connections.admit(peer, |connection| {
                server.clone().serve(stream, connection).map(move |outcome| {
                    if let Err(error) = outcome {
                        debug!(%peer, %error, "a connection failed");
                    }
                })
            });
        }
        drop(listener);
        if timeout(DRAIN_TIMEOUT, connections.ended()).await.is_err() {
            warn!("closing connections whose calls did not finish in time");
        }
    }

    /// `None` for a client that speaks HTTP/1, with or without TLS. It has had its answer.
    async fn greet(&self, stream: TcpStream) -> io::Result<Option<TlsStream<TcpStream>>> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first.iter().all(u8::is_ascii_uppercase) {
            return signpost::answer(stream).await.map(|()| None);
        }
        let stream = self.tls.accept(stream).await?;
        if stream.get_ref().1.alpn_protocol() == Some(HTTP_1) {
            return signpost::answer(stream).await.map(|()| None);
        }
        Ok(Some(stream))
    }

    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        connection: Arc<Connection>,
    ) -> Result<(), tower::BoxError> {
        stream.set_nodelay(true)?;
        // A token of its own, or every connection would take one lock each time it wakes.
        let stop = self.stop.child_token();
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.greet(stream));
        let Some(stream) = stop.run_until_cancelled(handshake).await else { return Ok(()) };
        let Some(stream) = stream?? else { return Ok(()) };
        let stream = TokioIo::new(Coalescing::new(stream));

        let (dispatcher, caller) = (self.dispatcher.clone(), connection.clone());
        let service = service_fn(move |request| {
            dispatcher.clone().answer(request, caller.clone().begin_call()).map(Ok::<_, Infallible>)
        });
        let mut http = pin!(self.http.serve_connection(stream, service));
        select! {
            ended = &mut http => return Ok(ended?),
            () = connection.idle_for(IDLE_TIMEOUT) => {}
            () = stop.cancelled() => {}
        }
        http.as_mut().graceful_shutdown();
        select! {
            ended = http => Ok(ended?),
            () = connection.idle_for(LINGER) => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}
