//! Taking a root out of the bundle by hand.

use std::iter;

use jiff::Timestamp;

use super::{
    Rotations,
    editor::{Edit, known},
};
use crate::{
    ca::{Error, FamilyError, Operation, Sample, Session, State, inventory},
    pki::AuthorityId,
    rotation::{Authorities, Authority, AuthorityState, ChangeError, JwtKey, Timeline},
};

pub struct Retire {
    pub id: AuthorityId,
    pub force: bool,
    /// For a key in a token. A sealed one always goes with its authority.
    pub destroy_key: bool,
    pub dry_run: bool,
}

pub struct Retirement {
    pub authority: Authority,
    pub live: Sample,
    pub warnings: Vec<String>,
}

impl Rotations {
    pub async fn retire(&self, session: &Session, request: Retire) -> Result<Retirement, Error> {
        let Retire { id, force, destroy_key, dry_run } = request;
        let work = async {
            self.editor.cache.refresh().await?;
            let state = self.editor.cache.state();
            let mut retirement = self.consequences(&state, id).await?;
            if !dry_run && !retirement.authority.has_ended() {
                retirement.authority = self.take_out(session, &state, &retirement, force).await?;
            }
            let jwt_keys = state.authorities.jwt_keys.iter().filter(|it| it.authority == id);
            for key_id in iter::once(id).chain(jwt_keys.map(JwtKey::id)).collect::<Vec<_>>() {
                let Some((key, uri)) = state.keys.get(key_id).and_then(|it| Some((it, it.uri()?)))
                else {
                    continue;
                };
                if !destroy_key {
                    let advice = format!("`service-ca retire {id} --destroy-key` destroys it");
                    retirement.warnings.push(format!("its key {uri} stays in the token: {advice}"));
                } else if dry_run {
                    retirement.warnings.push(format!("its key {uri} would be destroyed for good"));
                } else {
                    let destroyed = self.editor.signing.destroy_key(key).await;
                    destroyed.map_err(|cause| Error::KeyStays { id, cause: cause.to_string() })?;
                    // The handle goes last, so that a failure can be tried again.
                    let edited = self.editor.apply(Edit::by(session.caller()), |_, draft| {
                        draft.destroyed = Some(key_id);
                        draft.note("destroy-key", id, uri);
                        Ok(())
                    });
                    edited.await?;
                }
            }
            Ok(retirement)
        };
        self.admission.run(session, Operation::Retire.on(id), work).await
    }

    /// Takes an admin's word that the clock is right after a leap.
    pub async fn confirm_clock(&self, session: &Session, dry_run: bool) -> Result<(), Error> {
        let edit = Edit { dry_run, ..Edit::by(session.caller()) };
        let work = self.editor.apply(edit, |ours, draft| {
            if ours.timeline.leap.is_some() {
                draft.next.timeline = Timeline::starting(draft.now);
                draft.note("clock", "", "confirmed");
            }
            Ok(())
        });
        self.admission.run(session, Operation::Retire, work).await.map(drop)
    }

    async fn take_out(
        &self,
        session: &Session,
        state: &State,
        Retirement { authority, live, .. }: &Retirement,
        force: bool,
    ) -> Result<Authority, Error> {
        let id = authority.id;
        let now = self.editor.clock.now();
        if !force && live.count > 0 {
            return Err(Error::StillNeeded { id, live: live.examples() });
        }
        if !force && let Some(older) = older_than(&state.authorities, authority, now) {
            return Err(Error::NotOldest { id, older });
        }
        let edited = self.editor.apply(Edit::by(session.caller()), |ours, draft| {
            draft.next = ours.retire(id, draft.now)?;
            draft.note("retire", id, if force { "forced" } else { "requested" });
            if draft.next.settle_leap(&self.planner.schedule, draft.now) {
                draft.note("clock", "", "confirmed by a retirement");
            }
            Ok(())
        });
        known(&edited.await?.after, id).cloned()
    }

    async fn consequences(&self, state: &State, id: AuthorityId) -> Result<Retirement, Error> {
        let ours = &state.authorities;
        let now = self.editor.clock.now();
        let authority = known(ours, id)?.clone();
        match authority.state {
            AuthorityState::Active => return Err(ChangeError::Active(id).into()),
            AuthorityState::Prepared => return Err(ChangeError::UnderWay(id).into()),
            _ => {}
        }
        let mut parents = ours.family.parent.iter().flat_map(|parent| &parent.roots);
        if self.settings.has_parent
            && !authority.is_ours()
            && parents.any(|it| *it == authority.certificate)
        {
            return Err(FamilyError::FollowsParent.into());
        }
        let mut warnings = Vec::new();
        if authority.unknown_leaves {
            warnings.push(format!("whatever {id} signed before it came here stops verifying"));
        }
        let keepers = ours.list.iter().filter(|it| !authority.is_ours() && it.is_ours());
        for keeper in keepers.filter(|it| it.anchors.contains(&authority.certificate)) {
            let keeper = keeper.id;
            warnings.push(format!(
                "{id} stays in the bundle until {keeper}, which is under it, retires"
            ));
        }
        if state.may_lack_leaves(&authority, self.settings.longest_lifetime(ours), now) {
            warnings.push(format!("{id} may have signed certificates whose records were lost"));
        }
        if !authority.chain.is_empty() {
            warnings.push(format!(
                "GnuTLS may reject chains that still pass through {id}, until they are renewed"
            ));
        }
        if let Some(older) = older_than(ours, &authority, now) {
            warnings.push(format!("clients that trust only {older} stop accepting new leaves"));
        }
        if ours.retire(id, now)?.settle_leap(&self.planner.schedule, now) && !authority.has_ended()
        {
            warnings.push(format!(
                "this confirms that it is {now:.0}: roots retire and records are pruned by that \
                 clock again"
            ));
        }
        let mut dependent = ours.dependent_leaves(&authority);
        dependent.retain(|_| !authority.signed_only_ahead(now));
        let live = inventory::live(&self.renewals.store, dependent, now);
        Ok(Retirement { live: Sample::of(live, ours, now).await?, authority, warnings })
    }
}

fn older_than(ours: &Authorities, retiring: &Authority, now: Timestamp) -> Option<AuthorityId> {
    let oldest = ours.in_state(AuthorityState::Previous).next()?.id;
    let is_in_chains =
        retiring.state == AuthorityState::Previous && !retiring.signed_only_ahead(now);
    (is_in_chains && oldest != retiring.id).then_some(oldest)
}
