//! Drives one kind: feeds its ledger from the watches and runs its reconciles.

use std::collections::{BTreeSet, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::task::{JoinError, JoinSet};

use super::ledger::{Ledger, Turn, priority_of};
use super::queue::Priority;
use super::{Failure, Kind, Target};
use crate::authority::State;
use crate::cluster::bundles::Catalogue;
use crate::cluster::context::Context;
use crate::cluster::lock;
use crate::cluster::object::{Key, Resource};
use crate::cluster::watch::{Change, Observer};
use crate::rotation::{AuthorityState, KindReport, Lagging, Publication};

#[derive(Clone)]
pub struct Controller(Arc<Shared>);

struct Shared {
    context: Context,
    kind: Box<dyn Kind>,
    ledger: Mutex<Ledger>,
    progress: Mutex<Progress>,
    work: Notify,
}

/// How far we are from knowing every target.
struct Progress {
    unlisted_scopes: HashSet<String>,
    awaits_wants: bool,
    missing: bool,
    /// A list has ended, and the kind has not been told.
    news: bool,
}

/// More in flight makes an API server no faster.
const ROUTINE_TURNS: usize = 16;
/// Room beside a fan-out, and beside writes that hang in an admission webhook.
const ALL_TURNS: usize = 32;
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// How soon a step of the wall clock is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

impl Controller {
    /// Follows a kind until the term ends.
    pub fn start(context: &Context, kind: impl Kind) -> Self {
        Self::launch(context, Box::new(kind), false)
    }

    /// The same for a kind whose targets are not all known before the first call of [`Self::want`].
    pub fn start_wanting(context: &Context, kind: impl Kind) -> Self {
        Self::launch(context, Box::new(kind), true)
    }

    /// Sets the keys that are targets even if no such object exists, or it is not selected.
    pub fn want(&self, keys: BTreeSet<Key>) {
        self.edit(|ledger| ledger.want(&keys));
        lock(&self.0.progress).awaits_wants = false;
    }

    pub fn wake(&self, key: &Key) {
        self.edit(|ledger| ledger.invalidate(key, Priority::Urgent));
    }

    pub fn wake_all(&self) {
        self.edit(|ledger| {
            ledger
                .keys_where(|_, _| true)
                .iter()
                .for_each(|key| ledger.invalidate(key, Priority::Routine))
        });
    }

    /// Adds this kind and its lagging targets to a report.
    pub fn report(&self, publication: &mut Publication) {
        let Shared { context, kind, .. } = &*self.0;
        let (listed, missing) = {
            let progress = lock(&self.0.progress);
            (progress.unlisted_scopes.is_empty() && !progress.awaits_wants, progress.missing)
        };
        let problem = self.resources().find_map(|resource| context.watches.problem(resource));
        let carries_bundle = kind.carries_bundle() && !missing;
        let mut report = KindReport {
            kind: kind.name().into(),
            targets: 0,
            current: 0,
            carries_bundle,
            optional: kind.is_optional(),
            listed,
            problem,
        };
        for (key, entry) in &mut lock(&self.0.ledger).entries {
            report.targets += 1;
            if entry
                .confirmed
                .is_some_and(|generation| generation == publication.generation || !carries_bundle)
            {
                report.current += 1;
                entry.lagging_since = None;
                continue;
            }
            let since = *entry.lagging_since.get_or_insert(publication.reported_at);
            if entry.carries_bundle {
                // One that we have yet to create may replace one that clients already use.
                let created = entry.meta.creation_timestamp.unwrap_or(Timestamp::UNIX_EPOCH);
                publication.oldest_unconfirmed = Some(
                    publication.oldest_unconfirmed.map_or(created, |oldest| oldest.min(created)),
                );
            }
            let (name, reason) = (key.to_string(), entry.failure.clone());
            publication.lagging.push(Lagging {
                kind: report.kind.clone(),
                name,
                reason,
                since,
                carries_bundle: entry.carries_bundle,
            });
        }
        publication.kinds.push(report);
    }

    pub(super) fn resource(&self) -> Resource {
        self.0.kind.resource()
    }

    pub(super) fn opens_gate(&self) -> bool {
        self.0.kind.opens_gate()
    }

    pub(super) fn depend(
        &self,
        target: &Key,
        resource: Resource,
        key: &Key,
        version: Option<&str>,
    ) {
        lock(&self.0.ledger).depend(target, resource, key, version);
    }

    pub(super) fn version(&self, target: &Key, resource: Resource, key: &Key) -> Option<String> {
        lock(&self.0.ledger).version(target, resource, key)
    }

    pub(super) fn follow_bundle(&self, target: &Key, name: &str) {
        if let Some(entry) = lock(&self.0.ledger).entries.get_mut(target)
            && !entry.bundles.iter().any(|followed| followed == name)
        {
            entry.bundles.push(name.into());
        }
    }

    fn launch(context: &Context, kind: Box<dyn Kind>, awaits_wants: bool) -> Self {
        let unlisted_scopes = context.scopes_of(kind.resource()).into_iter().collect();
        let controller = Self(Arc::new(Shared {
            context: context.clone(),
            ledger: Mutex::new(Ledger::new(kind.resource(), kind.carries_bundle())),
            progress: Mutex::new(Progress {
                unlisted_scopes,
                awaits_wants,
                missing: false,
                news: false,
            }),
            work: Notify::new(),
            kind,
        }));
        context.reports.add(controller.clone());
        for resource in controller.resources() {
            context.watches.subscribe(context, resource, Arc::new(controller.clone()));
        }
        context.spawn(controller.clone().drive());
        controller
    }

    fn resources(&self) -> impl Iterator<Item = Resource> {
        let own = self.resource();
        [own]
            .into_iter()
            .chain(self.0.kind.reads().iter().copied().filter(move |read| *read != own))
    }

    fn edit(&self, edit: impl FnOnce(&mut Ledger)) {
        edit(&mut lock(&self.0.ledger));
        self.0.work.notify_one();
    }

    async fn drive(self) {
        let Shared { context, ledger, work, .. } = &*self.0;
        let (mut cleared, mut latest, mut bundles) =
            (context.gate.watch(), context.ca.watch(), context.bundles.watch());
        let mut state: Option<Arc<State>> = None;
        let mut catalogue = Arc::clone(&bundles.borrow());
        let mut turns = JoinSet::new();
        loop {
            let (cleared_state, latest_state) =
                (cleared.borrow_and_update().clone(), Arc::clone(&latest.borrow_and_update()));
            let before = std::mem::replace(
                &mut state,
                if self.opens_gate() { Some(latest_state) } else { cleared_state },
            );
            self.follow_state(before.as_deref(), state.as_deref());
            let before =
                std::mem::replace(&mut catalogue, Arc::clone(&bundles.borrow_and_update()));
            self.follow_catalogue(&before, &catalogue);
            self.tell_kind();
            let pause =
                lock(ledger).ring_alarms().map_or(LONGEST_SLEEP, |pause| pause.min(LONGEST_SLEEP));
            if let Some(state) = state.as_ref().filter(|_| context.gate.is_leader()) {
                for (priority, room) in
                    [(Priority::Urgent, ALL_TURNS), (Priority::Routine, ROUTINE_TURNS)]
                {
                    while turns.len() < room {
                        let Some(turn) = lock(ledger).begin(priority) else { break };
                        turns.spawn(self.clone().take_turn(turn, Arc::clone(state)));
                    }
                }
            }
            tokio::select! {
                Some(ended) = turns.join_next() => {
                    // Its target would never have another turn.
                    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                        std::panic::resume_unwind(panic);
                    }
                }
                () = work.notified() => {}
                Ok(()) = cleared.changed() => {}
                Ok(()) = latest.changed() => {}
                Ok(()) = bundles.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    fn follow_state(&self, before: Option<&State>, now: Option<&State>) {
        let Some(now) = now else { return };
        let kind = &self.0.kind;
        let concerned = before.is_none_or(|before| {
            // A root that is not in our bundle can still be in a TrustBundle when its key leaks.
            let bundle = |state: &State| {
                let authorities = &state.authorities;
                let leaked = authorities.in_state(AuthorityState::Compromised).count();
                (authorities.ca_id.clone(), authorities.generation, leaked)
            };
            let leaves = |state: &State| (state.authorities_version, state.revocations);
            (kind.carries_bundle() && bundle(before) != bundle(now))
                || (kind.holds_leaves() && leaves(before) != leaves(now))
                || (kind.opens_gate() && before.version != now.version)
        });
        if concerned {
            let mut ledger = lock(&self.0.ledger);
            for key in ledger.keys_where(|_, _| true) {
                ledger.wake(&key, Priority::Routine);
            }
        }
    }

    fn follow_catalogue(&self, before: &Arc<Catalogue>, now: &Arc<Catalogue>) {
        if !Arc::ptr_eq(before, now) {
            let mut ledger = lock(&self.0.ledger);
            let keys = ledger.keys_where(|_, entry| {
                entry.bundles.iter().any(|name| before.get(name) != now.get(name))
            });
            for key in &keys {
                ledger.wake(key, priority_of(keys.len()));
            }
        }
    }

    /// Called from the loop and outside the locks, so that the kind may call back.
    fn tell_kind(&self) {
        let forgotten = std::mem::take(&mut lock(&self.0.ledger).forgotten);
        for key in &forgotten {
            self.0.kind.forget(key);
            self.0.context.reports.changed();
        }
        if std::mem::take(&mut lock(&self.0.progress).news) {
            let targets = lock(&self.0.ledger).keys_where(|_, _| true);
            self.0.kind.listed(&targets);
        }
    }

    async fn take_turn(self, turn: Turn, state: Arc<State>) {
        let Shared { context, kind, ledger, .. } = &*self.0;
        let Turn { key, meta, unchanged, carries_bundle, history } = turn;
        let generation = state.authorities.generation;
        let mut target = Target {
            context: context.clone(),
            key,
            meta,
            state,
            unchanged,
            carries_bundle,
            controller: self.clone(),
            history,
        };
        let result = AssertUnwindSafe(kind.reconcile(&mut target)).catch_unwind().await;
        let result = result.unwrap_or_else(|_| {
            Err(Failure::retry(
                "InternalError",
                "service-ca failed on this object; its log has the details",
            ))
        });
        if matches!(result, Err(Failure::Outage(_))) {
            // Keeping the turn slows the kind down however many targets it has. The watch reports the outage.
            tokio::time::sleep(OUTAGE_PAUSE).await;
        } else if let Err(failure) = &result
            && lock(ledger).is_notable(&target.key, failure)
        {
            target.warn(failure.reason(), &failure.to_string());
        }
        // Every other target waits for the one that opens the gate.
        let longest_retry = Duration::from_secs(if kind.opens_gate() { 5 } else { 60 });
        let Target { key, meta, unchanged, carries_bundle, history, .. } = target;
        lock(ledger).finish(
            Turn { key, meta, unchanged, carries_bundle, history },
            result,
            generation,
            longest_retry,
        );
        context.reports.changed();
    }
}

impl Observer for Controller {
    fn observe(&self, resource: Resource, scope: &str, change: &Change) {
        let Shared { context, kind, progress, .. } = &*self.0;
        let own = resource == kind.resource();
        match change {
            Change::Applied(meta) => {
                let selected = own && kind.selects(meta);
                let first_list = lock(progress).unlisted_scopes.contains(scope);
                self.edit(|ledger| {
                    if own {
                        ledger.apply(
                            meta,
                            selected,
                            if first_list { Priority::Routine } else { Priority::Urgent },
                        );
                    }
                    ledger.tell_readers(resource, meta.key(), &meta.resource_version);
                });
            }
            Change::Deleted(key) => self.edit(|ledger| {
                if own {
                    ledger.delete(key);
                }
                ledger.tell_readers(resource, key.clone(), "");
            }),
            Change::Listing if own => self.edit(|ledger| ledger.begin_list(scope)),
            Change::Listed => self.edit(|ledger| {
                ledger.doubt_reads(resource, scope);
                if own {
                    ledger.end_list(scope);
                    let mut progress = lock(progress);
                    progress.unlisted_scopes.remove(scope);
                    (progress.missing, progress.news) =
                        (false, progress.unlisted_scopes.is_empty());
                }
            }),
            Change::Missing if own => lock(progress).missing = true,
            // What failed during the outage need not sit out its backoff.
            Change::Health(None) => self.edit(|ledger| {
                ledger
                    .keys_where(|_, entry| entry.failure.is_some())
                    .iter()
                    .for_each(|key| ledger.wake(key, Priority::Routine));
            }),
            Change::Listing | Change::Missing | Change::Health(Some(_)) => {}
        }
        if matches!(change, Change::Listed | Change::Missing | Change::Health(_)) {
            context.reports.changed();
        }
    }
}
