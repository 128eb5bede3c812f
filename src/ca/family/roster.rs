//! What each child has last reported, to any replica.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{TryStreamExt, future};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::FamilyError;
use crate::{
    ca::{Clock, Error, StateCache, inventory},
    pki::{AuthorityId, RevocationReason},
    policy::{Role, Token, domains_overlap},
    rotation::{Authorities, Authority, Schedule},
    store::{CertificateQuery, DocumentWrite, Record, Store, StoreError},
};

const PREFIX: &str = "children/";
/// A report with no news is stored once in so many.
const SAVED_EVERY: i32 = 3;
/// A child is away once it has missed so many.
const MISSED: i32 = 8;

pub struct Roster {
    store: Store,
    cache: Arc<StateCache>,
    clock: Clock,
    /// Between a child's reports. Keys and cross-certificates spread well within the propagation delay.
    pub(super) interval: SignedDuration,
    started_at: Timestamp,
    entries: Mutex<BTreeMap<String, Child>>,
    is_loaded: AtomicBool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Child {
    /// When its token was made, which tells it from a deleted namesake.
    pub(super) since: Timestamp,
    /// Of the CA that has the token. Empty until that has reported.
    pub(super) ca_id: String,
    /// When another CA last reported with the token.
    shared_at: Timestamp,
    /// The newest bundle that all its targets have held.
    pub generation: u64,
    pub reported_at: Timestamp,
    pub issues_until: Option<Timestamp>,
    pub whole_until: Option<Timestamp>,
    /// In hex.
    pub(super) jwt_keys: Vec<String>,
    pub(super) keys_changed_at: Timestamp,
    /// The serial of its newest intermediate.
    pub(super) newest: String,
    /// The serials that it last gave up.
    pub(super) ended: Vec<String>,
    /// Until when each of our authorities vouches for a key that has leaked. A namesake inherits these.
    leaked_under: BTreeMap<String, Timestamp>,
    /// Until when an intermediate covers each host of URIs. A namesake inherits these too.
    domains: BTreeMap<String, Timestamp>,
    #[serde(skip)]
    revision: u64,
    #[serde(skip)]
    saved_at: Timestamp,
}

impl Roster {
    pub(in crate::ca) fn new(
        store: Store,
        cache: Arc<StateCache>,
        schedule: &Schedule,
        clock: Clock,
    ) -> Self {
        let interval =
            SignedDuration::from_secs((schedule.propagation_delay.as_secs() / 4).clamp(1, 10));
        Self {
            store,
            cache,
            started_at: clock.now(),
            clock,
            interval,
            entries: Mutex::default(),
            is_loaded: AtomicBool::new(false),
        }
    }

    /// Calls `visit` for each child that has reported and is not cut off, by name.
    pub(in crate::ca) fn visit(&self, mut visit: impl FnMut(&Token, &Child)) {
        let tokens = self.cache.tokens();
        let now = self.clock.now();
        for (name, child) in self.entries.lock().iter() {
            if let Some(token) = tokens.named(name).filter(|it| child.is_of(it, now)) {
                visit(token, child);
            }
        }
    }

    pub(in crate::ca) fn get(&self, name: &str) -> Option<Child> {
        let tokens = self.cache.tokens();
        let token = tokens.named(name)?;
        self.entries.lock().get(name).filter(|it| it.is_of(token, self.clock.now())).cloned()
    }

    /// The names of those that `is_wanted`.
    pub(in crate::ca) fn names(&self, is_wanted: impl Fn(&Child) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        self.visit(|token, child| names.extend(is_wanted(child).then(|| token.name.clone())));
        names
    }

    pub(in crate::ca) fn count(&self) -> usize {
        let mut count = 0;
        self.visit(|_, _| count += 1);
        count
    }

    /// Those with a target that may not hold the root of `next` yet.
    pub(in crate::ca) fn lacking(&self, next: &Authority) -> Vec<String> {
        self.names(|child| child.generation < next.prepared_generation)
    }

    pub(in crate::ca) fn is_away(&self, child: &Child) -> bool {
        self.is_long_ago(child.reported_at)
    }

    /// The same child as the CA `ca_id`, unless the one before may still be there. No child could
    /// report while this CA was stopped.
    pub(super) fn taken_over(&self, known: &Child, ca_id: &str) -> Option<Child> {
        let is_free =
            known.ca_id.is_empty() || (self.is_away(known) && self.is_long_ago(self.started_at));
        let shared_at = Timestamp::default();
        is_free.then(|| Child { ca_id: ca_id.into(), generation: 0, shared_at, ..known.clone() })
    }

    /// Those that have reported a leak that has not ended, whether or not they still have a token.
    pub(super) fn leaked(&self, ours: &Authorities) -> Vec<String> {
        let now = self.clock.now();
        let is_trusted = |(id, end): (&String, &Timestamp)| {
            now < *end && id.parse().is_ok_and(|id| ours.trusts(id))
        };
        let entries = self.entries.lock();
        let leaked = entries.iter().filter(|(_, child)| child.leaked_under.iter().any(is_trusted));
        leaked.map(|(name, _)| name.clone()).collect()
    }

    /// Whether a second CA uses its token.
    pub(super) fn is_shared(&self, child: &Child) -> bool {
        !self.is_long_ago(child.shared_at)
    }

    /// The same child, after a second CA has reported with its token.
    pub(super) fn shared(&self, known: &Child) -> Child {
        let now = self.clock.now();
        let is_news = now.duration_since(known.shared_at).abs() >= self.interval * SAVED_EVERY;
        Child { shared_at: if is_news { now } else { known.shared_at }, ..known.clone() }
    }

    /// Refuses a token for a domain in which the key of another child still counts.
    pub(in crate::ca) async fn check_former_domains(&self, token: &Token) -> Result<(), Error> {
        self.load().await?;
        let wanted = token.uri_hosts();
        let mut claims = Vec::new();
        for (name, child) in self.entries.lock().iter().filter(|(name, _)| **name != token.name) {
            let domains = child.domains.iter();
            let clashes =
                domains.filter(|(it, _)| wanted.iter().any(|own| domains_overlap(own, it)));
            claims.extend(clashes.map(|(domain, end)| (name.clone(), domain.clone(), *end)));
        }
        let state = self.cache.state();
        for (child, domain, end) in claims {
            // Most verifiers read no CRL, so revoking ends nothing if the key has leaked.
            let counts = |it: &Record| {
                it.certificate.not_after() <= end
                    && state.authorities.find(it.authority).is_some_and(|ours| !ours.has_ended())
                    && it.revocation.iter().all(|it| it.reason == RevocationReason::KeyCompromise)
            };
            let mut records = self.intermediates_of(&child).await?;
            records.retain(counts);
            if records.iter().any(|it| it.revocation.is_some()) {
                return Err(FamilyError::DomainLeaked { child, domain }.into());
            }
            if !records.is_empty() {
                return Err(FamilyError::DomainInUse { child, domain }.into());
            }
        }
        Ok(())
    }

    /// The unexpired ones, revoked or not.
    pub(super) async fn intermediates_of(&self, name: &str) -> Result<Vec<Record>, Error> {
        let expires_after = Some(self.clock.now());
        let query =
            CertificateQuery { requester: Some(name.into()), expires_after, ..Default::default() };
        let records = inventory::matching(&self.store, query);
        records.try_filter(|it| future::ready(it.certificate.is_child())).try_collect().await
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::Acquire)
    }

    /// Takes up what other replicas were told, or what could not be read at the start.
    pub(in crate::ca) async fn reread(&self) -> Result<(), Error> {
        let is_child = |token: &Token| token.role == Role::Subordinate;
        let is_needed = !self.is_loaded()
            || (self.store.is_shared() && self.cache.tokens().tokens.live.iter().any(is_child));
        if is_needed { self.load().await } else { Ok(()) }
    }

    pub(in crate::ca) async fn load(&self) -> Result<(), Error> {
        for head in self.store.documents(PREFIX, self.clock.now(), usize::MAX).await? {
            let name = head.key.strip_prefix(PREFIX).unwrap_or_default();
            if self.entries.lock().get(name).is_some_and(|it| it.revision >= head.revision) {
                continue;
            }
            match self.read(name).await {
                Ok(child) => self.keep(name, child),
                // It must not stop a rotation, and the child's next report replaces it.
                Err(StoreError::ForgedDocument { .. }) => {
                    self.keep(name, Child { revision: head.revision, ..Child::default() })
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.is_loaded.store(true, Ordering::Release);
        Ok(())
    }

    /// After a conflict. A store that went back may have a lower revision.
    pub(super) async fn reload(&self, name: &str) -> Result<(), Error> {
        let child = self.read(name).await?;
        self.entries.lock().insert(name.into(), child);
        Ok(())
    }

    /// What is known of this token's child, which may be nothing.
    pub(super) fn entry(&self, token: &Token) -> Child {
        let known = self.entries.lock().get(&token.name).cloned().unwrap_or_default();
        if known.since == token.created_at {
            return known;
        }
        let Child { leaked_under, domains, revision, .. } = known;
        Child { since: token.created_at, leaked_under, domains, revision, ..Child::default() }
    }

    /// A child cannot change these at will, so it cannot have us write without pause.
    pub(super) fn is_worth_saving(&self, known: &Child, next: &Child) -> bool {
        next.generation != known.generation
            || next.jwt_keys != known.jwt_keys
            || next.ca_id != known.ca_id
            || next.shared_at != known.shared_at
            || next.leaked_under.len() != known.leaked_under.len()
            || next.reported_at.duration_since(known.saved_at).abs() >= self.interval * SAVED_EVERY
    }

    pub(super) fn keep(&self, name: &str, child: Child) {
        let mut entries = self.entries.lock();
        if entries.get(name).is_none_or(|known| known.revision <= child.revision) {
            entries.insert(name.into(), child);
        }
    }

    fn is_long_ago(&self, time: Timestamp) -> bool {
        self.clock.now().duration_since(time).abs() > self.interval * MISSED
    }

    async fn read(&self, name: &str) -> Result<Child, StoreError> {
        let document = self.store.document(&format!("{PREFIX}{name}")).await?;
        let Some(document) = document else { return Ok(Child::default()) };
        let child: Child = serde_json::from_str(&document.value).unwrap_or_default();
        Ok(Child { revision: document.head.revision, saved_at: child.reported_at, ..child })
    }
}

impl Child {
    /// The same, once it has this intermediate.
    pub(super) fn holding(&self, token: &Token, record: &Record) -> Self {
        let mut next = Self { newest: record.serial.to_string(), ..self.clone() };
        next.domains.retain(|_, end| record.issued_at < *end);
        for host in token.uri_hosts() {
            let end = next.domains.entry(host).or_default();
            *end = record.certificate.not_after().max(*end);
        }
        next
    }

    pub(super) fn note_leaks(&mut self, signers: Vec<(AuthorityId, Timestamp)>) {
        for (signer, until) in signers {
            let end = self.leaked_under.entry(signer.to_string()).or_default();
            *end = until.max(*end);
        }
    }

    /// Its next revision, and the write that stores it.
    pub(super) fn saved(self, name: &str) -> (Self, DocumentWrite) {
        let next = Self { revision: self.revision + 1, saved_at: self.reported_at, ..self };
        let key = format!("{PREFIX}{name}");
        let write =
            DocumentWrite::put(&key, next.revision, Timestamp::MAX, serde_json::json!(next));
        (next, write)
    }

    fn is_of(&self, token: &Token, now: Timestamp) -> bool {
        token.role == Role::Subordinate && token.created_at == self.since && !token.has_expired(now)
    }
}
