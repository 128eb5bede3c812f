//! Takes each step of a rotation when its time has come.

use std::{sync::Arc, time::Duration};

use futures::TryStreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    Editor, Reports,
    editor::{Draft, Edit, known},
};
use crate::{
    ca::{Error, Settings, inventory},
    pki::AuthorityId,
    policy::{Caller, Principal},
    rotation::{Authorities, Authority, ChangeError, Step, Targets},
    store::Store,
};

const TICK: Duration = Duration::from_millis(500);

pub struct Driver {
    editor: Editor,
    reports: Reports,
    store: Store,
    settings: Arc<Settings>,
    hold: Mutex<Option<Hold>>,
}

/// A leaf that keeps a root from retiring, remembered so that the store is not asked every tick.
struct Hold {
    /// The root, and the count of revocations when the leaf was found.
    basis: (AuthorityId, u64),
    until: Timestamp,
}

impl Driver {
    pub fn new(editor: Editor, reports: Reports, store: Store, settings: Arc<Settings>) -> Self {
        Self { editor, reports, store, settings, hold: Mutex::default() }
    }

    /// Rotates for ever.
    pub async fn run(&self) {
        let mirror = &self.editor.mirror;
        let (mut changes, mut reports, mut failure) = (mirror.watch(), self.reports.watch(), None);
        loop {
            if mirror.is_working() {
                let latest = self.advance().await.err();
                if let Some(error) = latest.as_ref().filter(|_| latest != failure) {
                    tracing::error!(%error, "a step of the rotation failed, and will be tried again");
                }
                failure = latest;
            }
            tokio::select! {
                () = tokio::time::sleep(TICK) => {}
                _ = changes.changed() => {}
                _ = reports.changed() => {}
            }
        }
    }

    /// Takes every step that is due.
    pub async fn advance(&self) -> Result<(), Error> {
        while self.step().await?.is_some() {}
        Ok(())
    }

    /// Takes the next step, in one commit, if one is due.
    pub async fn step(&self) -> Result<Option<Step>, Error> {
        let (state, schedule) = (self.editor.mirror.state(), self.settings.schedule());
        let report = match state.authorities.prepared() {
            Some(_) => self.reports.latest().await?,
            None => None,
        };
        let targets = match &report {
            // Another replica may be in a cluster though this one is not.
            Some(report) => Targets::Seen(report),
            None if self.settings.clustered => Targets::Unknown,
            None => Targets::NoCluster,
        };
        let due = |ours: &Authorities, now| ours.next_step(&schedule, targets, now);
        let Some(step) = due(&state.authorities, self.editor.clock.now()) else { return Ok(None) };
        let root = match step {
            Step::Retire(id) if self.is_needed(id).await? => return Ok(None),
            Step::Prepare if self.settings.await_issuer => return Ok(None),
            Step::Prepare => Some(self.editor.signing.new_root().await?),
            _ => None,
        };
        let actor = Caller::system(Principal::Rotation);
        let edit = Edit { key: root.as_ref().map(|root| &root.key), ..Edit::by(&actor) };
        let edited = self.editor.apply(edit, |ours, draft| {
            // Another replica or an operator may have been first.
            if due(ours, draft.now) == Some(step) {
                take(step, root.as_ref().map(|root| &root.authority), draft)?;
            }
            Ok(())
        });
        let replaced = edited.await?.before;
        if step == Step::Prepare && replaced.authorities.active().is_intermediate() {
            tracing::error!(
                "the imported intermediate has expired with no successor, so a self-signed root \
                 takes over: clients that trust only its parent will fail"
            );
        }
        Ok(Some(step))
    }

    async fn is_needed(&self, id: AuthorityId) -> Result<bool, Error> {
        let Editor { mirror, clock, .. } = &self.editor;
        let (state, now, basis) = (mirror.state(), clock.now(), (id, mirror.head().revocations));
        let retiring = known(&state.authorities, id)?;
        if state.may_lack_leaves(retiring, self.settings.max_lifetime, now)
            || self.hold.lock().as_ref().is_some_and(|hold| hold.basis == basis && now < hold.until)
        {
            return Ok(true);
        }
        let dependent = state.authorities.dependent_leaves(retiring);
        let leaf = inventory::live(&self.store, dependent, now).try_next().await?;
        *self.hold.lock() =
            leaf.as_ref().map(|it| Hold { basis, until: it.certificate.not_after() });
        Ok(leaf.is_some())
    }
}

/// `root` is the new one, for [`Step::Prepare`].
fn take(step: Step, root: Option<&Authority>, draft: &mut Draft) -> Result<(), ChangeError> {
    let (ours, now) = (&draft.next, draft.now);
    let next = root.or(ours.prepared()).ok_or(ChangeError::NonePrepared);
    let (after, action, subject, reason) = match step {
        Step::Prepare => {
            let (root, reason) = (next?, "the active authority is near its end");
            (ours.prepare(root.clone(), true, now)?, "rotate", root.id, reason)
        }
        Step::Confirm { timed_out } => {
            let reason = match timed_out {
                true => "the publish timeout has passed",
                false => "every target holds the bundle",
            };
            (ours.confirm(now)?, "confirm", next?.id, reason)
        }
        Step::Switch => {
            draft.switch_to(next?.id, "the wait is over");
            return Ok(());
        }
        Step::Expire(id) => (ours.retire(id, now)?, "retire", id, "it is outside its validity"),
        Step::Retire(id) => (
            ours.retire(id, now)?,
            "retire",
            id,
            "the overlap has passed and no live leaf needs it",
        ),
    };
    draft.next = after;
    draft.note(action, subject, reason);
    Ok(())
}
