//! The agents that keep CRLs, on every replica, and whose CRLs each has loaded.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::timeout};

use crate::{
    ca::{Clock, Error, journal::Journal},
    pki::{AuthorityId, random},
    policy::Caller,
    rotation::Authority,
    store::{Change, DocumentHead, DocumentWrite},
};

/// Each process has a document under this.
const PREFIX: &str = "crl/keepers/";
const HEARTBEAT: Duration = Duration::from_secs(5);
/// An agent has so long to return, after its stream has ended or this process has started.
const LIFETIME: SignedDuration = SignedDuration::from_secs(15);
const MAX_PROCESSES: usize = 256;

pub struct Keepers {
    journal: Journal,
    clock: Clock,
    document: String,
    own: Mutex<Own>,
    changed: Notify,
    /// As of the last [`Keepers::reread`].
    others: Mutex<Vec<Keeper>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Keeper {
    name: String,
    holds: BTreeSet<String>,
}

/// A connection, and the number of a stream on it.
type StreamId = (Option<SocketAddr>, u64);

/// The keepers of this process.
#[derive(Default)]
struct Own {
    connected: BTreeMap<StreamId, Keeper>,
    lost_at: BTreeMap<Keeper, Instant>,
    streams: u64,
}

/// Counts as a keeper until a while after it is dropped.
pub struct Registration(Arc<Keepers>, StreamId);

impl Keepers {
    pub(in crate::ca) fn new(journal: Journal, clock: Clock) -> Result<Self, Error> {
        Ok(Self {
            journal,
            clock,
            document: format!("{PREFIX}{}", hex::encode(random::<8>()?)),
            own: Mutex::default(),
            changed: Notify::new(),
            others: Mutex::default(),
        })
    }

    pub(super) fn register(self: &Arc<Self>, by: &Caller, holds: Vec<AuthorityId>) -> Registration {
        let place = by.peer.map(|peer| format!(" at {}", peer.ip())).unwrap_or_default();
        let name = format!("{}{place}", by.principal);
        let keeper = Keeper { name, holds: holds.iter().map(ToString::to_string).collect() };
        let mut own = self.own.lock();
        own.streams += 1;
        let stream = (by.peer, own.streams);
        own.connected.insert(stream, keeper);
        self.changed.notify_one();
        Registration(self.clone(), stream)
    }

    /// Counts those of earlier processes as just lost, since none could return while the CA was stopped.
    pub(in crate::ca) async fn resume(&self) -> Result<(), Error> {
        let earlier = self.of_others(Timestamp::MIN).await?;
        self.own.lock().lost_at.extend(earlier.into_iter().map(|it| (it, Instant::now())));
        Ok(())
    }

    /// Takes up what the other processes have said.
    pub(in crate::ca) async fn reread(&self) -> Result<(), Error> {
        let others = self.of_others(self.clock.now()).await?;
        *self.others.lock() = others;
        Ok(())
    }

    async fn of_others(&self, as_of: Timestamp) -> Result<Vec<Keeper>, Error> {
        let store = &self.journal.store;
        let mut others = Vec::new();
        for DocumentHead { key, .. } in store.documents(PREFIX, as_of, MAX_PROCESSES).await? {
            // One that cannot be read must not stop a rotation.
            if key != self.document
                && let Ok(Some(document)) = store.document(&key).await
            {
                others.extend(serde_json::from_str::<Vec<_>>(&document.value).unwrap_or_default());
            }
        }
        Ok(others)
    }

    pub(in crate::ca) fn is_empty(&self) -> bool {
        self.own.lock().all().next().is_none() && self.others.lock().is_empty()
    }

    /// The names of those that have yet to load the CRL of `next`. Of other processes' agents that
    /// hold the same, one stands for all.
    pub(in crate::ca) fn lacking(&self, next: &Authority) -> BTreeSet<String> {
        let id = next.id.to_string();
        let mut own = self.own.lock();
        let others = self.others.lock();
        let all = own.all().chain(others.iter()).filter(|_| next.certificate.signs_crls());
        all.filter(|keeper| !keeper.holds.contains(&id)).map(|it| it.name.clone()).collect()
    }

    /// Tells the other replicas of ours, and the next start too, for ever.
    pub(in crate::ca) async fn share(&self) {
        let mut shared = Vec::new();
        let mut is_due = false;
        loop {
            let distinct = self.distinct();
            // A failed store is reported already.
            if (distinct != shared || (is_due && !distinct.is_empty()))
                && self.write(&distinct).await.is_ok()
            {
                shared = distinct;
            }
            let change = async {
                while self.distinct() == shared {
                    self.changed.notified().await;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::time::sleep(Duration::from_millis(100)).await;
            is_due = timeout(HEARTBEAT, change).await.is_err();
        }
    }

    fn distinct(&self) -> Vec<Keeper> {
        let mut own = self.own.lock();
        let mut seen = BTreeSet::new();
        own.all().filter(|keeper| seen.insert(&keeper.holds)).cloned().collect()
    }

    async fn write(&self, keepers: &[Keeper]) -> Result<(), Error> {
        let stored = self.journal.store.document(&self.document).await?;
        let revision = stored.map_or(0, |it| it.head.revision) + 1;
        let end = self.clock.now().checked_add(LIFETIME).unwrap_or(Timestamp::MAX);
        let write = DocumentWrite::put(&self.document, revision, end, serde_json::json!(keepers));
        Ok(self.journal.commit(Change::of_documents(vec![write]).despite_freeze()).await?)
    }
}

impl Own {
    fn all(&mut self) -> impl Iterator<Item = &Keeper> {
        self.lost_at.retain(|_, at| at.elapsed() < LIFETIME.unsigned_abs());
        self.connected.values().chain(self.lost_at.keys())
    }

    fn end(&mut self, stream @ (peer, _): StreamId) {
        let Some(keeper) = self.connected.remove(&stream) else { return };
        // An agent says what it has loaded by opening a new stream beside the old one.
        let mut later = self.connected.range(stream..=(peer, u64::MAX));
        if !later.any(|(_, it)| it.name == keeper.name) {
            self.lost_at.insert(keeper, Instant::now());
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Self(keepers, stream) = self;
        keepers.own.lock().end(*stream);
        keepers.changed.notify_one();
    }
}
