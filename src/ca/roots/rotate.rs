//! Rotations that an operator asks for.

use std::sync::Arc;

use super::{
    Editor, Planner, Rotation,
    editor::{Edit, check_request_id, known},
    import_checks::check_endpoint,
    unreachable::unreachable,
};
use crate::{
    ca::{
        Admission, Error, Operation, Renewals, Session, Settings, Widening, records::upkeep::Upkeep,
    },
    pki::AuthorityId,
    rotation::{Authorities, Authority, AuthorityState, ChangeError},
};

/// What an operator can do to the authorities: rotate, request, import and retire.
#[derive(Clone)]
pub struct Rotations {
    pub(in crate::ca) admission: Arc<Admission>,
    pub(in crate::ca) editor: Editor,
    pub(in crate::ca) planner: Planner,
    pub(in crate::ca) renewals: Renewals,
    pub(in crate::ca) settings: Arc<Settings>,
}

#[derive(Default)]
pub struct Rotate {
    pub request_id: String,
    pub compromised: Vec<AuthorityId>,
    /// The child to whose leaked key those lead, if their own keys are safe.
    pub leaked_child: Option<String>,
    pub widening: Widening,
    pub force: bool,
    pub dry_run: bool,
}

impl Rotations {
    pub async fn rotate(&self, session: &Session, request: Rotate) -> Result<Rotation, Error> {
        let is_leak = !request.compromised.is_empty();
        let work = async {
            check_request_id(&request.request_id)?;
            let Editor { cache, signing, .. } = &self.editor;
            let dry_run = request.dry_run;
            // Another replica may have imported the CA whose limits the root inherits.
            cache.refresh().await?;
            let root = signing.next_root(&cache.state().authorities, request.widening).await?;
            let edit =
                Edit { actor: session.caller(), key: root.as_ref().map(|it| &it.key), dry_run };
            let root = root.as_ref().map(|root| &root.authority);
            let mut rotation = match is_leak {
                true => self.compromise(edit, root, &request).await?,
                false => self.rotate_to(edit, root, &request).await?,
            };
            // A dry run does not keep the root that it made.
            rotation.authority.take_if(|id| dry_run && root.is_some_and(|root| root.id == *id));
            Ok(rotation)
        };
        let operation = if is_leak { Operation::Compromise } else { Operation::Rotate };
        self.admission.run(session, operation, work).await
    }

    /// Drops the prepared authority.
    pub async fn abort(
        &self,
        session: &Session,
        id: Option<AuthorityId>,
    ) -> Result<Authority, Error> {
        let work = async {
            let cache = &self.editor.cache;
            cache.refresh().await?;
            let prepared = cache.state().authorities.prepared().map(|prepared| prepared.id);
            let id = id.or(prepared).ok_or(ChangeError::NonePrepared)?;
            let edited = self.editor.apply(Edit::by(session.caller()), |ours, draft| {
                let next = known(ours, id)?;
                if next.state == AuthorityState::Prepared {
                    draft.note("abort", id, "requested");
                } else if next.activated_at.is_some() || !next.has_ended() {
                    return Err(Error::NotPrepared { id, state: next.state });
                }
                draft.next = ours.retire(id, draft.now)?;
                Ok(())
            });
            known(&edited.await?.after, id).cloned()
        };
        self.admission.run(session, Operation::Abort, work).await
    }

    async fn rotate_to(
        &self,
        edit: Edit<'_>,
        root: Option<&Authority>,
        request: &Rotate,
    ) -> Result<Rotation, Error> {
        let Rotate { request_id, force, dry_run, .. } = request;
        let subject_in = |ours: &Authorities| {
            let next = ours.requested(request_id).or(ours.prepared()).or(root);
            next.map(|next| next.id).ok_or_else(|| self.editor.signing.why_no_root())
        };
        let edited = self.editor.apply(edit, |ours, draft| {
            let id = subject_in(ours)?;
            if let Some(root) = root.filter(|root| root.id == id) {
                draft.next = ours.prepare(root.clone(), *force, draft.now)?;
                draft.note("rotate", id, "requested");
            } else if !request_id.is_empty() && ours.requested(request_id).is_none() {
                draft.note("rotate", id, "requested while under way");
            }
            draft.next.remember(id, request_id)?;
            if *force {
                draft.switch_to(id, "forced");
            }
            Ok(())
        });
        let edited = edited.await?;
        let before = &edited.before.authorities;
        let names = &self.settings.policy.endpoint_names;
        let id = subject_in(before)?;
        let mut rotation = self.planner.after(&edited, id, *dry_run).await?;
        let next = known(&edited.after, id)?;
        if next.permitted(names) != before.active().permitted(names) {
            rotation.warnings.extend(check_endpoint(next, names).ok().flatten());
        }
        Ok(rotation)
    }

    async fn compromise(
        &self,
        edit: Edit<'_>,
        spare: Option<&Authority>,
        request: &Rotate,
    ) -> Result<Rotation, Error> {
        let Rotate { request_id, compromised, dry_run, .. } = request;
        // Apart from the ids of ordinary rotations, whose roots can leak like any other.
        let request_id =
            &if request_id.is_empty() { String::new() } else { format!("leak {request_id}") };
        // A retry that names "the active root" must not drop the one that its first try made.
        let meant = |ours: &Authorities| -> Vec<AuthorityId> {
            let made = ours.requested(request_id);
            let replaced = |id| made.filter(|made| made.id == id).and_then(|made| made.predecessor);
            compromised.iter().map(|id| replaced(*id).unwrap_or(*id)).collect()
        };
        let upkeep = Upkeep::read(&self.renewals).await?;
        let edited = self.editor.apply(edit, |ours, draft| {
            let leaked = meant(ours);
            draft.next = ours.compromise(&leaked, spare.cloned(), draft.now)?;
            for id in newly_compromised(ours, &draft.next) {
                let is_leaked = leaked.contains(&id) && request.leaked_child.is_none();
                let reason =
                    if is_leaked { "its key has leaked" } else { "it leads to a leaked key" };
                draft.note("compromise", id, reason);
            }
            for dropped in ours.in_state(AuthorityState::Compromised) {
                if leaked.contains(&dropped.id) && !dropped.leaked {
                    draft.note("compromise", dropped.id, "its own key has leaked too");
                }
            }
            let active = draft.next.active().id;
            if active != ours.active().id {
                draft.note("switch", active, "its predecessor is compromised");
                draft.next.remember(active, request_id)?;
            }
            Ok(())
        });
        let edited = edited.await?;
        let now = self.editor.clock.now();
        let before = &edited.before.authorities;
        let after = &edited.after;
        let mut dropped = newly_compromised(before, after);
        if dropped.is_empty() {
            dropped = meant(before);
        }
        let unreachable = unreachable(&self.renewals.store, &upkeep, before, &dropped, now).await?;
        let has_parent = self.settings.has_parent;
        let mut rotation =
            Rotation::of_compromise(before, after, dropped, unreachable, has_parent, *dry_run);
        rotation.count_restarts(self.planner.reports.best_known().await.as_ref(), "all at once");
        rotation.warn_of_mesh(&self.settings.schedule);
        // The leak is dealt with, and must be reported even if this fails.
        let _ = self.planner.roster.reread().await;
        rotation.move_children(&self.planner.roster, request.leaked_child.as_deref());
        if meant(before) != *compromised {
            let advice = "if the root that it made has leaked too, use another request id";
            rotation.warnings.insert(0, format!("this repeats an earlier request: {advice}"));
        }
        Ok(rotation)
    }
}

fn newly_compromised(before: &Authorities, after: &Authorities) -> Vec<AuthorityId> {
    let was = |id| before.find(id).is_some_and(|old| old.state == AuthorityState::Compromised);
    after.in_state(AuthorityState::Compromised).map(|new| new.id).filter(|id| !was(*id)).collect()
}
