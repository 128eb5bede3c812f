//! What the publishers share during one term of leadership.

use std::sync::Arc;

use tokio::sync::watch;

use super::Settings;
use super::api::Api;
use super::bundles::Bundles;
use super::events::Events;
use super::lease::Tenure;
use super::object::Resource;
use super::report::Reports;
use super::tasks::Tasks;
use super::watch::Watches;
use crate::authority::{Ca, State};

#[derive(Clone)]
pub struct Context {
    pub api: Api,
    pub ca: Ca,
    pub settings: Arc<Settings>,
    /// Where our own objects live.
    pub namespace: Arc<str>,
    pub events: Events,
    pub bundles: Arc<Bundles>,
    pub reports: Arc<Reports>,
    pub watches: Arc<Watches>,
    pub gate: Arc<Gate>,
    pub tasks: Tasks,
}

impl Context {
    /// Runs a task until the term ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// The namespaces to list a resource in. The empty name stands for all.
    pub fn scopes_of(&self, resource: Resource) -> Vec<String> {
        let mut scopes = self.settings.watch_namespaces.clone();
        if scopes.is_empty() || !resource.namespaced {
            return vec![String::new()];
        }
        scopes.push(self.namespace.to_string());
        scopes.sort();
        scopes.dedup();
        scopes
    }

    /// Whether `--watch-namespaces` includes a namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        let watched = &self.settings.watch_namespaces;
        watched.is_empty()
            || namespace == &*self.namespace
            || watched.iter().any(|name| name == namespace)
    }
}

/// Decides whether we may write to the cluster, and which state of the CA.
pub struct Gate {
    tenure: Tenure,
    /// The state that has been checked against `service-ca-root`; none before that check passes, or while it fails.
    cleared: watch::Sender<Option<Arc<State>>>,
}

impl Gate {
    pub fn new(tenure: Tenure) -> Self {
        Self { tenure, cleared: watch::Sender::new(None) }
    }

    pub fn open(&self, state: &Arc<State>) {
        self.cleared.send_if_modified(|cleared| {
            !cleared.replace(Arc::clone(state)).is_some_and(|old| Arc::ptr_eq(&old, state))
        });
    }

    pub fn close(&self) {
        self.cleared.send_if_modified(|cleared| cleared.take().is_some());
    }

    pub fn is_leader(&self) -> bool {
        self.tenure.holds()
    }

    pub fn state(&self) -> Option<Arc<State>> {
        self.cleared.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Option<Arc<State>>> {
        self.cleared.subscribe()
    }

    /// Waits until the cluster is known to be this CA's.
    pub async fn opened(&self) {
        // The sender is ours, so it cannot have gone.
        drop(self.watch().wait_for(Option::is_some).await);
    }
}
