//! Everything that touches Kubernetes.

mod api;
mod bundles;
mod context;
mod events;
mod injection;
pub mod inspect;
mod installer;
mod leaked;
mod lease;
pub mod managed_webhook;
pub mod manifests;
mod object;
mod reconcile;
mod recovery;
mod report;
mod reviewer;
mod root;
mod serving;
mod stamp;
mod tasks;
mod trust_bundle;
mod watch;
mod workload;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio_util::sync::CancellationToken;

use self::api::{Api, ApiError};
use self::context::{Context, Gate};
use self::events::Events;
use self::injection::Injector;
use self::lease::{Lease, Tenure};
use self::object::Key;
use self::reconcile::Controller;
use self::tasks::Tasks;
use crate::authority::{Ca, Published, Reviewer, State};
use crate::pki::{self, CryptoError, SealError};
use crate::policy::Pattern;

#[derive(Clone)]
pub struct Cluster {
    api: Api,
    settings: Arc<Settings>,
    namespace: Arc<str>,
    tasks: Tasks,
}

pub struct Settings {
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<String>,
    /// Empty for all.
    pub watch_namespaces: Vec<String>,
    pub cluster_domain: String,
    pub secret_lifetime: SignedDuration,
    pub allowed_extra_names: Vec<Pattern>,
    pub manage_webhooks: Option<PathBuf>,
    pub installer: bool,
    pub recovery_secret: bool,
    /// Whether there may be other replicas, so that the publisher is chosen by a Lease.
    pub elect: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig {}: {cause}", path.display())]
    Kubeconfig { path: PathBuf, cause: String },
    #[error("cannot use the pod's service account: {0}")]
    ServiceAccount(String),
    #[error("{0:?} is not a valid cluster domain")]
    Domain(String),
    #[error("the key seal.key of the Secret {secret} is unusable: {cause}")]
    SealSecret { secret: String, cause: SealError },
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
}

impl Cluster {
    /// Reads the credentials and dials nothing. There is no cluster without a kubeconfig, outside a pod.
    pub async fn connect(mut settings: Settings) -> Result<Option<Self>, Error> {
        let (client, default_namespace) = match &settings.kubeconfig {
            Some(path) => {
                let client = from_kubeconfig(path).await.map_err(|cause| Error::Kubeconfig {
                    path: path.clone(),
                    cause: cause.to_string(),
                })?;
                (client, "service-ca".to_owned())
            }
            None if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                let client = from_service_account()
                    .map_err(|cause| Error::ServiceAccount(cause.to_string()))?;
                let namespace = client.default_namespace().trim().to_owned();
                (client, namespace)
            }
            None => return Ok(None),
        };
        let namespace = settings.namespace.clone().unwrap_or(default_namespace);
        for name in settings.watch_namespaces.iter().chain([&namespace]) {
            api::segment(name)?;
        }
        settings.cluster_domain = settings.cluster_domain.trim_matches('.').to_ascii_lowercase();
        serving::service_names("a", "a", false, &settings.cluster_domain)
            .map_err(|_| Error::Domain(settings.cluster_domain.clone()))?;
        Ok(Some(Self {
            api: Api::new(client),
            settings: Arc::new(settings),
            namespace: namespace.into(),
            tasks: Tasks::default(),
        }))
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn in_pod(&self) -> bool {
        self.settings.kubeconfig.is_none()
    }

    /// The CA that the cluster already has. An error means that we cannot tell.
    pub async fn published(&self) -> Result<Option<Published>, Error> {
        Ok(root::published(&self.api, &self.namespace, None).await?)
    }

    pub fn reviewer(&self) -> Arc<dyn Reviewer> {
        reviewer::new(self.api.client(), self.settings.cluster_domain.clone())
    }

    /// Publishes until `stop`, or until one of its tasks has died.
    pub async fn run(&self, ca: Ca, stop: CancellationToken) {
        tokio::select! {
            () = self.take_turns(ca, stop) => {}
            () = self.tasks.panicked() => {}
        }
    }

    /// Among replicas, publishes for as long as this one holds the Lease.
    async fn take_turns(&self, ca: Ca, stop: CancellationToken) {
        let identity = identity();
        let mut lease = self.settings.elect.then(|| Lease::new(self.clone(), identity.clone()));
        // The store that a CA has moved to, or the replicas of a sound one, must be free to publish.
        let gives_way =
            |state: &State| state.frozen || (self.settings.elect && state.halted.is_some());
        let until = async |wanted: bool| {
            drop(ca.watch().wait_for(|state| gives_way(state) == wanted).await);
        };
        while !stop.is_cancelled() {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = until(false) => {}
                () = self.stand_by(&ca) => {}
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = until(true) => tracing::info!("this store is frozen or halted: it publishes nothing"),
                () = self.take_turn(&ca, &identity, lease.as_mut()) => continue,
            }
            if let Some(lease) = &lease {
                lease.release().await;
            }
        }
    }

    /// Waits for the Lease, if there is one, and publishes until it is lost.
    async fn take_turn(&self, ca: &Ca, identity: &str, lease: Option<&mut Lease>) {
        let Some(lease) = lease else { return self.publish(ca, identity, Tenure::default()).await };
        let tenure = tokio::select! {
            tenure = lease.acquire() => tenure,
            () = self.stand_by(ca) => return,
        };
        tracing::info!(identity, "took the Lease: this replica publishes");
        tokio::select! {
            biased;
            () = lease.keep(&tenure) => {}
            () = self.publish(ca, identity, tenure.clone()) => {}
        }
        tracing::warn!(identity, "lost the Lease: this replica no longer publishes");
    }

    /// A replica that does not publish must still stop issuing if its store is not the cluster's.
    async fn stand_by(&self, ca: &Ca) {
        loop {
            let ours = ca.state().authorities.ca_id.clone();
            let published = root::published(&self.api, &self.namespace, Some(&ours)).await;
            let copy = match self.recovery_copy().await {
                Err(_) if !ca.state().restored => Ok(None),
                copy => copy,
            };
            if let (Ok(published), Ok(copy)) = (published, copy) {
                // The CA logs and shows a failed check itself.
                let _ = ca.check_published(published.as_ref(), copy.as_deref()).await;
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    /// One term. Dropping it ends every task that it started.
    async fn publish(&self, ca: &Ca, identity: &str, tenure: Tenure) {
        let (events, outbox) = Events::new();
        let term = Term(Context {
            api: self.api.clone(),
            ca: ca.clone(),
            settings: Arc::clone(&self.settings),
            namespace: Arc::clone(&self.namespace),
            events,
            bundles: Arc::default(),
            reports: Arc::default(),
            watches: Arc::default(),
            gate: Arc::new(Gate::new(tenure)),
            tasks: self.tasks.next_term(),
        });
        let context = &term.0;
        context.spawn(outbox.send(context.clone()));
        Controller::start_wanting(context, root::Root(self.clone()))
            .want([Key::new(self.namespace(), root::NAME)].into());
        for resource in Injector::RESOURCES {
            Controller::start(
                context,
                Injector { resource, own_namespace: self.namespace().into() },
            );
        }
        Controller::start(context, serving::Services);
        context
            .spawn(installer::install_crd(context.clone(), serde_json::json!(trust_bundle::crd())));
        context.spawn(trust_bundle::run(context.clone()));
        context.spawn(workload::run(context.clone()));
        context.spawn(managed_webhook::run(context.clone()));
        context.reports.run(ca, identity).await;
    }
}

struct Term(Context);

impl Drop for Term {
    fn drop(&mut self) {
        self.0.gate.close();
        self.0.tasks.term.cancel();
        self.0.watches.clear();
        self.0.reports.clear();
    }
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

async fn from_kubeconfig(path: &Path) -> Result<kube::Client, AnyError> {
    let kubeconfig = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser quotes the lines around its error, and those hold keys and tokens.
        kube::config::KubeconfigError::Parse(_) => {
            AnyError::from("it is not YAML in the form of a kubeconfig")
        }
        other => other.into(),
    })?;
    client(kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
}

fn from_service_account() -> Result<kube::Client, AnyError> {
    client(kube::Config::incluster()?)
}

fn client(mut config: kube::Config) -> Result<kube::Client, AnyError> {
    // kube's own retries would hide a struggling API server from the status, and could outlast the Lease.
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// The host's name for people, and a random part because replicas may share a host.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "service-ca".into());
    format!(
        "{host}_{}",
        pki::random::<4>().map_or_else(|_| std::process::id().to_string(), hex::encode)
    )
}

/// Doubles with each failure, less up to a quarter so that those who failed together do not return together.
fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    let [jitter] = pki::random().unwrap_or_default();
    first
        .saturating_mul(1 << failures.min(16))
        .min(longest)
        .mul_f32(1.0 - f32::from(jitter) / 1024.0)
}

/// A panic elsewhere must not end publishing too.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}
