//! What the HTTP port tells of the start and the stop.

use std::sync::Arc;

use tokio::sync::watch;
use tracing::warn;

use crate::{ca::Ca, http};

#[derive(Clone)]
pub struct Progress(watch::Sender<http::Progress>);

impl Progress {
    pub fn new() -> Self {
        Self(watch::Sender::new(http::Progress { ca: None, waiting: Some("starting".into()) }))
    }

    pub fn watch(&self) -> watch::Receiver<http::Progress> {
        self.0.subscribe()
    }

    pub fn opened(&self, ca: Arc<Ca>) {
        self.0.send_modify(|progress| progress.ca = Some(ca));
    }

    pub fn ready(&self) {
        self.0.send_modify(|progress| progress.waiting = None);
    }

    pub fn stopping(&self) {
        self.0.send_modify(|progress| progress.waiting = Some("shutting down".into()));
    }

    /// Says why the service is not ready. A reason is logged once.
    pub fn wait(&self, reason: String) {
        if self.0.borrow().waiting.as_ref() != Some(&reason) {
            warn!("not ready: {reason}");
            self.0.send_modify(|progress| progress.waiting = Some(reason));
        }
    }
}
