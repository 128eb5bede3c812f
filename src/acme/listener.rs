//! Accepts connections and speaks TLS and HTTP/1.1 on them.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    select,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Settings, context::Acme, routes, validation::Validator};
use crate::{
    ca::Ca,
    tls::{Connection, Connections, ServingCertificate},
};

const MAX_CONNECTIONS: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the next request to arrive.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 16 * 1024;

pub struct Server {
    acme: Arc<Acme>,
    tls: TlsAcceptor,
    stop: CancellationToken,
}

impl Server {
    pub fn new(
        ca: Arc<Ca>,
        settings: Settings,
        certificate: &ServingCertificate,
        stop: CancellationToken,
    ) -> Result<Self, rustls::Error> {
        let acme = Arc::new(Acme { ca, validator: Validator::new(&settings), settings });
        Ok(Self { acme, tls: certificate.acceptor(&[b"http/1.1"])?, stop })
    }

    /// Serves until stopped, and then lets the requests under way finish.
    pub async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let serve = |stream, connection| server.clone().serve(stream, connection);
        Connections::new(MAX_CONNECTIONS).serve(listener, &server.stop, serve).await;
    }

    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        connection: Arc<Connection>,
    ) -> Result<(), tower::BoxError> {
        stream.set_nodelay(true)?;
        let stop = self.stop.child_token();
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream));
        let Some(stream) = stop.run_until_cancelled(handshake).await else { return Ok(()) };
        let service = service_fn(|request| {
            let call = connection.clone().begin_call();
            routes::answer(self.acme.clone(), request, call).map(Ok::<_, Infallible>)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES);
        let mut http = pin!(http.serve_connection(TokioIo::new(stream??), service));
        select! {
            ended = &mut http => return Ok(ended?),
            () = stop.cancelled() => http.as_mut().graceful_shutdown(),
        }
        Ok(http.await?)
    }
}
