//! A child's key has leaked. Most verifiers read no CRL, so every root that leads to it must go.

use std::collections::BTreeSet;

use super::{Children, FamilyError};
use crate::{
    ca::{
        Error, Operation, Rotate, Rotation, Session,
        journal::event,
        roots::{Editor, Rotations},
    },
    pki::{AuthorityId, RevocationReason},
    policy::{Caller, Role},
    rotation::AuthorityState,
    store::{Action, Change, Record},
};

impl Children {
    /// It can be repeated, and then completes what an earlier call left undone.
    pub async fn cut_off(
        &self,
        session: &Session,
        name: &str,
        mut request: Rotate,
    ) -> Result<Rotation, Error> {
        let cache = &self.rotations.editor.cache;
        let caller = session.caller();
        let dry_run = request.dry_run;
        let search = async {
            cache.refresh().await?;
            let has_token =
                cache.tokens().named(name).is_some_and(|it| it.role == Role::Subordinate);
            if has_token && !dry_run {
                self.delete_token(caller, name).await?;
            }
            let records = self.roster.intermediates_of(name).await?;
            if !has_token && records.is_empty() {
                return Err(FamilyError::NoSuchChild.into());
            }
            Ok(records)
        };
        // A secret is easily pasted for a name, and must not be audited.
        let attempt = Operation::Compromise;
        let records = self.rotations.admission.run(session, attempt, search).await?;

        request.compromised.extend(self.signers_of(&records));
        let mut rotation = match request.compromised.is_empty() {
            true => Rotation::of_no_change(&cache.state().authorities, dry_run),
            false => self.rotations.rotate(session, request).await?,
        };
        rotation.plan.insert(0, format!("Delete the token {name}, and drop its keys for JWTs"));
        rotation.warnings.push(format!(
            "{name} is cut off: its clients trust the leaked key, and nobody else accepts its \
             leaves, until it is installed anew with a new token"
        ));
        for record in records.into_iter().filter(|_| !dry_run) {
            self.revocations.record(caller, record, RevocationReason::KeyCompromise, true).await?;
        }
        Ok(rotation)
    }

    async fn delete_token(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        let Editor { cache, clock, .. } = &self.rotations.editor;
        let action = Operation::DeleteToken.action();
        let events = vec![event(clock.now(), caller, action, name, "its child's key has leaked")];
        let delete = Action::DeleteToken { name: name.into(), keep_admin_at: None };
        cache.commit(Change::new(delete, events)).await?;
        // The new version fails an intermediate that is being signed, so the records are complete.
        self.publish_jwt_keys(true).await
    }

    /// Those that are still to be dropped. After a restore, any signer may be among them.
    pub(super) fn signers_of(&self, records: &[Record]) -> BTreeSet<AuthorityId> {
        let Rotations { editor, settings, .. } = &self.rotations;
        let state = editor.cache.state();
        let now = editor.clock.now();
        let signers = state.authorities.list.iter().filter(|it| {
            let is_in_doubt = it.is_ours()
                && it.activated_at.is_some()
                && state.may_lack_leaves(it, settings.subordinate_lifetime, now);
            it.state != AuthorityState::Compromised
                && (is_in_doubt || records.iter().any(|record| record.authority == it.id))
        });
        signers.map(|it| it.id).collect()
    }
}
