//! Accepts HTTP connections, within bounds.

use std::{collections::VecDeque, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, time::timeout};
use tokio_util::task::AbortOnDropHandle;

/// Beyond this the oldest connection is closed, so that idle ones cannot keep a probe out.
const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection carries one request, so this also bounds a slow reader.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEADER_BYTES: usize = 16 * 1024;

pub async fn serve(mut listener: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        // `nc` and shell probes close their side as soon as the request is out.
        .half_close(true);
    let mut open = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front();
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http.serve_connection(TokioIo::new(stream), service);
        open.push_back(AbortOnDropHandle::new(tokio::spawn(timeout(
            CONNECTION_TIMEOUT,
            connection,
        ))));
    }
}
