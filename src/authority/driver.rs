//! The one driver of all that happens with time: rotation, pruning and following other replicas.

use std::time::{Duration, Instant};

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::{
    Ca, Error,
    audit::{event, system},
    founding::new_root,
    lock,
};
use crate::{
    pki::AuthorityId,
    rotation::{Authorities, Authority, ChangeError, Publication, Step, Targets},
};

/// A change reaches every replica within this, even if its notification is lost.
const TICK: Duration = Duration::from_millis(500);
/// A clock that gains or loses this much in one tick was set, or the machine slept.
const CLOCK_JUMP: SignedDuration = SignedDuration::from_secs(2);

impl Ca {
    /// Returns only if one of the store's tasks has died. Drop it to stop.
    pub async fn run(&self) {
        let upkeep = async {
            tokio::join!(
                self.follow(),
                self.rotate_when_due(),
                self.prune(),
                self.share_reports(),
                self.share_streams(),
                self.count_refusals(),
                self.watch_disk(),
                self.0.surveyor.run(&self.0.store, self.watch()),
            )
        };
        tokio::select! {
            _ = upkeep => {}
            () = self.0.store.stopped() => {}
        }
    }

    async fn watch_disk(&self) {
        loop {
            let now = Instant::now();
            if let Some(disk) = self.0.store.disk() {
                lock(&self.0.growth).sample(disk, now);
            }
            self.0.quotas.forget_idle(now);
            sleep(Duration::from_secs(60)).await;
        }
    }

    /// Whether `authority` may have live leaves whose records were lost.
    pub(super) fn may_lack_leaves(&self, authority: &Authority, now: Timestamp) -> bool {
        let gap = self.state().gap.filter(|gap| now < gap.at + self.settings().max_lifetime);
        gap.is_some_and(|gap| authority.prepared_at <= gap.at)
    }

    /// Takes the publisher's word on what the cluster holds.
    pub fn report(&self, publication: Publication) {
        self.0.publication.send_replace(Some(publication));
    }

    /// The latest report, from whichever replica publishes.
    pub(super) async fn publication(&self) -> Option<Publication> {
        let shared = match self.0.mirror.failure() {
            None => self.0.store.shared().await.unwrap_or_default(),
            Some(_) => None,
        };
        self.latest_report(shared)
    }

    fn latest_report(&self, shared: Option<Publication>) -> Option<Publication> {
        let own = self.0.publication.borrow().clone();
        shared.into_iter().chain(own).max_by_key(|report| report.reported_at)
    }

    async fn follow(&self) {
        let mut before = (Instant::now(), Timestamp::now());
        loop {
            let _ = tokio::time::timeout(TICK, self.0.store.changed()).await;
            // A failure is logged where it is noted, and shows in the health and the status.
            let _ = self.refresh().await;
            let now = (Instant::now(), Timestamp::now());
            let jump = now.1.duration_since(before.1 + (now.0 - before.0));
            if jump.abs() > CLOCK_JUMP {
                tracing::warn!(seconds = jump.as_secs(), "the clock has jumped");
                self.0.mirror.wake_watchers();
            }
            before = now;
        }
    }

    async fn rotate_when_due(&self) {
        let (mut changes, mut reports) = (self.watch(), self.0.publication.subscribe());
        let (mut hold, mut failure) = (None, None);
        loop {
            if self.0.mirror.is_working() {
                let latest = self.advance(&mut hold).await.err();
                if let Some(error) = latest.as_ref().filter(|_| latest != failure) {
                    tracing::error!(%error, "a step of the rotation failed, and will be tried again");
                }
                failure = latest;
            }
            tokio::select! {
                () = sleep(TICK) => {}
                _ = changes.changed() => {}
                _ = reports.changed() => {}
            }
        }
    }

    /// Takes every step that is due.
    pub(super) async fn advance(&self, hold: &mut Option<Hold>) -> Result<(), Error> {
        let schedule = self.settings().schedule();
        loop {
            let state = self.state();
            let report = match state.authorities.prepared() {
                Some(_) => self.latest_report(self.0.store.shared().await?),
                None => None,
            };
            let targets = self.targets(report.as_ref());
            let due = |ours: &Authorities, now| ours.next_step(&schedule, targets, now);
            let Some(step) = due(&state.authorities, Timestamp::now()) else { return Ok(()) };
            if let Step::Retire(id) = step
                && self.is_needed(id, hold).await?
            {
                return Ok(());
            }
            let root = match step {
                Step::Prepare => Some(new_root(self.settings()).await?),
                _ => None,
            };
            let amended = self.amend(false, |ours, events, now| {
                // Another replica or an operator may have been first.
                if due(ours, now) != Some(step) {
                    return Ok(ours.clone());
                }
                let next = match (step, &root) {
                    (Step::Prepare, Some(root)) => ours.prepare(root.clone(), true, now)?,
                    (Step::Prepare, None) => return Err(ChangeError::NonePrepared.into()),
                    (Step::Confirm { .. }, _) => ours.confirm(now)?,
                    (Step::Switch, _) => ours.switch(now)?,
                    (Step::Expire(id) | Step::Retire(id), _) => ours.retire(id, now)?,
                };
                let (action, subject, reason) = account_of(step, &next);
                events.push(event(&system("rotation"), action, subject, reason));
                Ok(next)
            });
            let replaced = amended.await?.before;
            if step == Step::Prepare && replaced.authorities.active().is_intermediate() {
                tracing::error!(
                    "the imported intermediate has expired with no successor, so a self-signed \
                     root takes over: clients that trust only its parent will fail"
                );
            }
        }
    }

    fn targets<'a>(&self, report: Option<&'a Publication>) -> Targets<'a> {
        match report {
            // Another replica may be in a cluster though this one is not.
            Some(report) => Targets::Seen(report),
            None if self.settings().clustered => Targets::Unknown,
            None => Targets::NoCluster,
        }
    }

    async fn is_needed(&self, id: AuthorityId, hold: &mut Option<Hold>) -> Result<bool, Error> {
        let (state, now) = (self.state(), Timestamp::now());
        let leaver = state.authorities.find(id).ok_or(ChangeError::Unknown(id))?;
        if self.may_lack_leaves(leaver, now) {
            return Ok(true);
        }
        let basis = (id, state.revocations);
        if !hold.as_ref().is_some_and(|hold| hold.basis == basis && now < hold.until) {
            let needy = self.live(state.authorities.needs(leaver)).try_next().await?;
            *hold = needy.map(|record| Hold { basis, until: record.certificate.not_after() });
        }
        Ok(hold.is_some())
    }

    async fn prune(&self) {
        let retention = self.settings().retention;
        let interval = (retention.unsigned_abs() / 10).clamp(TICK, Duration::from_secs(3600));
        let start = (Instant::now(), Timestamp::now());
        loop {
            // A clock that jumps ahead must not take live records with it.
            let now = Timestamp::now().min(start.1 + start.0.elapsed());
            if self.0.mirror.is_working() {
                match self.0.store.prune(now - retention).await {
                    Ok(0) => {}
                    Ok(entries) => tracing::info!(entries, "pruned what was past its retention"),
                    Err(error) => tracing::warn!(%error, "pruning failed, and will be tried again"),
                }
            }
            sleep(interval).await;
        }
    }

    /// Lets every replica answer for the whole.
    async fn share_reports(&self) {
        let mut reports = self.0.publication.subscribe();
        while self.0.store.is_shared() && reports.changed().await.is_ok() {
            let report = reports.borrow_and_update().clone();
            if let Some(report) = report {
                // The next report follows within seconds, and a failed store is reported already.
                let _ = self.0.store.share(&report).await;
            }
            sleep(TICK).await;
        }
    }
}

/// A leaf that keeps a root from retiring, remembered so that the store is not asked every tick.
pub(super) struct Hold {
    /// The root, and the count of revocations when the leaf was found.
    basis: (AuthorityId, u64),
    until: Timestamp,
}

/// The action, subject and reason to audit for a step that led to `after`.
fn account_of(step: Step, after: &Authorities) -> (&'static str, AuthorityId, &'static str) {
    let newest = after.prepared().unwrap_or(after.active()).id;
    match step {
        Step::Prepare => ("rotate", newest, "the active authority is near its end"),
        Step::Confirm { timed_out: false } => ("confirm", newest, "every target holds the bundle"),
        Step::Confirm { timed_out: true } => ("confirm", newest, "the publish timeout has passed"),
        Step::Switch => ("switch", newest, "the wait is over"),
        Step::Expire(id) => ("retire", id, "it is outside its validity"),
        Step::Retire(id) => ("retire", id, "the overlap has passed and no live leaf needs it"),
    }
}
