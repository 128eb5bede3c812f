//! The use cases: issue, revoke, rotate, import. Each checks its caller and leaves an audit event.

mod audit;
mod backup;
mod counters;
mod driver;
mod error;
mod founding;
mod growth;
mod guard;
mod import;
mod issue;
mod keep;
mod plan;
mod pool;
mod quota;
mod records;
mod recovery;
mod refusals;
mod revoke;
mod rotate;
mod session;
mod state;
mod status;
mod survey;
mod tokens;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;

pub use self::{
    counters::Counters,
    error::Error,
    founding::Founding,
    guard::Published,
    import::Import,
    issue::{Issued, KeySource, Order},
    plan::Rotation,
    pool::{Place, Pool},
    records::{Described, Sample},
    rotate::Rotate,
    session::{Account, ReviewError, Reviewer, Session},
    state::State,
    status::Status,
    tokens::{NewToken, ensure_admin, reset_admin},
};
use crate::{
    pki::{KeyAlgorithm, Names, SealKey},
    policy::{Policy, Rate},
    rotation::{Publication, Schedule},
    store::Store,
};
pub use crate::{policy::MIN_LIFETIME, rotation::Renewal};

/// The certificate authority. Clones share it.
#[derive(Clone)]
pub struct Ca(Arc<Shared>);

struct Shared {
    store: Store,
    seal: SealKey,
    settings: Settings,
    policy: Policy,
    reviewer: Option<Arc<dyn Reviewer>>,
    opened_at: Timestamp,
    counters: Counters,
    mirror: state::Mirror,
    publication: watch::Sender<Option<Publication>>,
    refusals: Mutex<refusals::Refusals>,
    quotas: quota::Quotas,
    growth: Mutex<growth::Growth>,
    /// Searches of all records for a compromised key.
    key_searches: Pool,
    slow_keys: issue::SlowKeys,
    watched: keep::Watched,
    crls: revoke::Crls,
    surveyor: survey::Surveyor,
    backups: backup::Slots,
}

impl Ca {
    /// Opens the CA in `store`, founding it if the store is empty.
    pub async fn open(
        store: Store,
        seal: SealKey,
        settings: Settings,
        reviewer: Option<Arc<dyn Reviewer>>,
        founding: Founding,
    ) -> Result<Self, Error> {
        let control = founding.load_or_found(&store, &seal, &settings).await?;
        let ca = Self(Arc::new(Shared {
            policy: Policy {
                default_lifetime: settings.default_lifetime,
                max_lifetime: settings.max_lifetime,
                endpoint_names: settings.endpoint_names.clone(),
            },
            mirror: state::Mirror::new(control, settings.clustered)?,
            store,
            seal,
            settings,
            reviewer,
            opened_at: Timestamp::now(),
            counters: Counters::new(),
            publication: watch::Sender::default(),
            refusals: Mutex::default(),
            quotas: quota::Quotas::default(),
            growth: Mutex::default(),
            key_searches: Pool::new(4),
            slow_keys: issue::SlowKeys::default(),
            watched: keep::Watched::default(),
            crls: revoke::Crls::default(),
            surveyor: survey::Surveyor::default(),
            backups: backup::Slots::default(),
        }));
        // A failure shows in the health, and the driver tries again.
        let _ = ca.refresh().await;
        // After a long stop, the endpoint's first certificate needs a root that is still valid.
        if ca.0.mirror.is_working()
            && ca.state().authorities.active().not_after() <= Timestamp::now()
        {
            ca.advance(&mut None).await?;
        }
        Ok(ca)
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn counters(&self) -> &Counters {
        &self.0.counters
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub ca_lifetime: SignedDuration,
    pub ca_key_algorithm: KeyAlgorithm,
    pub default_lifetime: SignedDuration,
    pub max_lifetime: SignedDuration,
    pub propagation_delay: SignedDuration,
    pub publish_timeout: SignedDuration,
    pub ca_overlap: SignedDuration,
    pub retention: SignedDuration,
    pub endpoint_names: Names,
    /// For each service account.
    pub account_rate: Option<Rate>,
    /// Whether a publisher will report on targets that a rotation must wait for.
    pub clustered: bool,
    pub replace_cluster_ca: Option<String>,
}

impl Settings {
    fn schedule(&self) -> Schedule {
        Schedule {
            propagation_delay: self.propagation_delay,
            publish_timeout: self.publish_timeout,
            overlap: self.ca_overlap,
        }
    }
}

/// Nothing here is left half-changed by a panic, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
