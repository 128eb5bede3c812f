//! What an operator does to the roots.

use futures::{StreamExt, TryStreamExt, future};
use jiff::Timestamp;

use super::{Ca, Error, Rotation, Sample, Session, audit::event, founding::new_root};
use crate::{
    pki::AuthorityId,
    policy::{Caller, Role},
    rotation::{Authorities, Authority, AuthorityState, ChangeError, Need},
    store::AuditEvent,
};

const MAX_REQUEST_ID_BYTES: usize = 128;

pub struct Rotate {
    pub request_id: String,
    pub compromised: Vec<AuthorityId>,
    pub force: bool,
    pub dry_run: bool,
}

pub struct Retirement {
    pub authority: Authority,
    pub live: Sample,
    pub warnings: Vec<String>,
}

impl Ca {
    pub async fn rotate(&self, session: &Session, request: Rotate) -> Result<Rotation, Error> {
        let action = if request.compromised.is_empty() { "rotate" } else { "compromise" };
        self.require(session, Role::Admin, action).await?;
        let outcome = async {
            self.may_change(&request.request_id)?;
            let root = new_root(self.settings()).await?;
            if request.compromised.is_empty() {
                self.rotate_to(&session.caller, root, &request).await
            } else {
                self.compromise(&session.caller, root, &request).await
            }
        };
        self.audited(session, action, "", outcome.await).await
    }

    async fn rotate_to(
        &self,
        caller: &Caller,
        root: Authority,
        request: &Rotate,
    ) -> Result<Rotation, Error> {
        let Rotate { request_id, force, dry_run, .. } = request;
        let subject_in = |ours: &Authorities| {
            ours.requested(request_id).or(ours.prepared()).map_or(root.id, |next| next.id)
        };
        let amended = self.amend(*dry_run, |ours, events, now| {
            let (id, mut next) = (subject_in(ours), ours.clone());
            if id == root.id {
                next = ours.prepare(root.clone(), *force, now)?;
                events.push(event(caller, "rotate", id, "requested"));
            } else if !request_id.is_empty() && ours.requested(request_id).is_none() {
                events.push(event(caller, "rotate", id, "requested while under way"));
            }
            next.remember(id, request_id)?;
            hurry(next, id, *force, caller, events, now)
        });
        let amended = amended.await?;
        let id = subject_in(&amended.before.authorities);
        let mut rotation = self.rotation_after(&amended, id, *dry_run).await?;
        if *dry_run && id == root.id {
            rotation.authority = None;
        }
        Ok(rotation)
    }

    async fn compromise(
        &self,
        caller: &Caller,
        spare: Authority,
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
        let is_kept_fresh = self.is_kept_fresh().await?;
        let amended = self.amend(*dry_run, |ours, events, now| {
            let compromised = meant(ours);
            let mut next = ours.compromise(&compromised, spare.clone(), now)?;
            for id in newly_compromised(ours, &next) {
                let leaked = compromised.contains(&id);
                let reason = if leaked { "its key has leaked" } else { "it leads to a leaked key" };
                events.push(event(caller, "compromise", id, reason));
            }
            let is_news = |id: &&AuthorityId| {
                ours.find(**id)
                    .is_some_and(|it| it.state == AuthorityState::Compromised && !it.leaked)
            };
            let news = compromised.iter().filter(is_news);
            events.extend(
                news.map(|id| event(caller, "compromise", id, "its own key has leaked too")),
            );
            let active = next.active().id;
            if active != ours.active().id {
                events.push(event(caller, "switch", active, "its predecessor is compromised"));
                next.remember(active, request_id)?;
            }
            Ok(next)
        });
        let amended = amended.await?;
        let (before, after) = (&amended.before.authorities, &amended.after);
        let mut dropped = newly_compromised(before, after);
        if dropped.is_empty() {
            dropped = meant(before);
        }
        let unreached = self
            .live(dropped.iter().copied().map(Need::all_of).collect())
            .try_filter(|record| future::ready(!is_kept_fresh(record)));
        let unreachable = Sample::of(unreached.boxed(), before).await?;
        let mut rotation = Rotation::of_compromise(before, after, dropped, unreachable, *dry_run);
        if meant(before) != *compromised {
            let advice = "if the root that it made has leaked too, use another request id";
            rotation.warnings.insert(0, format!("this repeats an earlier request: {advice}"));
        }
        if *dry_run && after.active().id == spare.id {
            rotation.authority = None;
        }
        Ok(rotation)
    }

    /// Drops the prepared authority.
    pub async fn abort(
        &self,
        session: &Session,
        id: Option<AuthorityId>,
    ) -> Result<Authority, Error> {
        self.require(session, Role::Admin, "abort").await?;
        let outcome = async {
            self.unhalted()?;
            self.refresh().await?;
            let prepared = self.state().authorities.prepared().map(|prepared| prepared.id);
            let id = id.or(prepared).ok_or(ChangeError::NonePrepared)?;
            let amended = self.amend(false, |ours, events, now| {
                let next = known(ours, id)?;
                if next.state == AuthorityState::Prepared {
                    events.push(event(&session.caller, "abort", id, "requested"));
                } else if next.activated_at.is_some() || !next.has_ended() {
                    let why =
                        format!("{id} is {}: only a prepared authority can be aborted", next.state);
                    return Err(Error::Precondition(why));
                }
                Ok(ours.retire(id, now)?)
            });
            known(&amended.await?.after, id).cloned()
        };
        self.audited(session, "abort", "", outcome.await).await
    }

    pub async fn retire(
        &self,
        session: &Session,
        id: AuthorityId,
        force: bool,
        dry_run: bool,
    ) -> Result<Retirement, Error> {
        self.require(session, Role::Admin, "retire").await?;
        let outcome = async {
            self.unhalted()?;
            self.refresh().await?;
            let state = self.state();
            let mut retirement = self.consequences(&state.authorities, id).await?;
            if dry_run || retirement.authority.has_ended() {
                return Ok(retirement);
            }
            if !force && let Some(objection) = retirement.objection(&state.authorities) {
                return Err(Error::Precondition(objection));
            }
            let amended = self.amend(false, |ours, events, now| {
                events.push(event(
                    &session.caller,
                    "retire",
                    id,
                    if force { "forced" } else { "requested" },
                ));
                Ok(ours.retire(id, now)?)
            });
            retirement.authority = known(&amended.await?.after, id)?.clone();
            Ok(retirement)
        };
        self.audited(session, "retire", id, outcome.await).await
    }

    async fn consequences(&self, ours: &Authorities, id: AuthorityId) -> Result<Retirement, Error> {
        let authority = known(ours, id)?.clone();
        match authority.state {
            AuthorityState::Active => return Err(ChangeError::Active(id).into()),
            AuthorityState::Prepared => return Err(ChangeError::UnderWay(id).into()),
            _ => {}
        }
        let mut warnings = Vec::new();
        if authority.unknown_leaves {
            warnings.push(format!("whatever {id} signed before it came here stops verifying"));
        }
        if self.may_lack_leaves(&authority, Timestamp::now()) {
            warnings.push(format!("{id} may have signed certificates whose records were lost"));
        }
        if !authority.chain.is_empty() {
            warnings.push(format!(
                "GnuTLS may reject chains that still pass through {id}, until they are renewed"
            ));
        }
        if let Some(older) = older_than(ours, &authority) {
            warnings.push(format!("clients that trust only {older} stop accepting new leaves"));
        }
        let live = Sample::of(self.live(ours.needs(&authority)), ours).await?;
        Ok(Retirement { authority, live, warnings })
    }

    pub(super) fn may_change(&self, request_id: &str) -> Result<(), Error> {
        if request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(Error::invalid(
                "request_id",
                format!("longer than {MAX_REQUEST_ID_BYTES} bytes"),
            ));
        }
        self.unhalted()
    }
}

impl Retirement {
    fn objection(&self, ours: &Authorities) -> Option<String> {
        let id = self.authority.id;
        if self.live.count == 0 {
            let older = older_than(ours, &self.authority)?;
            return Some(format!("{older} is older than {id}: retire it first, or force it"));
        }
        Some(format!(
            "live certificates need {id} {}. Let them expire, revoke them, or force it",
            self.live
        ))
    }
}

/// If forced, switches to `id` at once.
pub(super) fn hurry(
    ours: Authorities,
    id: AuthorityId,
    force: bool,
    caller: &Caller,
    events: &mut Vec<AuditEvent>,
    now: Timestamp,
) -> Result<Authorities, Error> {
    if !force || ours.prepared().is_none_or(|prepared| prepared.id != id) {
        return Ok(ours);
    }
    events.push(event(caller, "switch", id, "forced"));
    Ok(ours.switch(now)?)
}

pub(super) fn known(ours: &Authorities, id: AuthorityId) -> Result<&Authority, Error> {
    Ok(ours.find(id).ok_or(ChangeError::Unknown(id))?)
}

fn older_than(ours: &Authorities, leaver: &Authority) -> Option<AuthorityId> {
    let oldest = ours.in_state(AuthorityState::Previous).next()?.id;
    (leaver.state == AuthorityState::Previous && oldest != leaver.id).then_some(oldest)
}

fn newly_compromised(before: &Authorities, after: &Authorities) -> Vec<AuthorityId> {
    let was = |id| before.find(id).is_some_and(|old| old.state == AuthorityState::Compromised);
    after.in_state(AuthorityState::Compromised).map(|new| new.id).filter(|id| !was(*id)).collect()
}
