//! What a parent makes of a child's report.

use super::{Children, FamilyError, Report, roster::Child};
use crate::{
    ca::{Error, Session, roots::Editor, state::ATTEMPTS},
    pki::{AuthorityId, RevocationReason, Serial},
    policy::Token,
    store::{Change, StoreError},
};

impl Children {
    pub(super) async fn take_report(
        &self,
        session: &Session,
        token: &Token,
        report: &Report,
    ) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            let known = self.roster.entry(token);
            let mut next =
                self.after(report, &known).unwrap_or_else(|_| self.roster.shared(&known));
            self.release(session, report, &mut next).await;
            if !self.roster.is_worth_saving(&known, &next) {
                self.roster.keep(&token.name, next);
                return Ok(());
            }
            let (next, write) = next.saved(&token.name);
            match self.revocations.journal.commit(Change::of_documents(vec![write])).await {
                Err(StoreError::Conflict) => self.roster.reload(&token.name).await?,
                outcome => return Ok(outcome.map(|()| self.roster.keep(&token.name, next))?),
            }
        }
        Err(StoreError::Conflict.into())
    }

    /// A token speaks for one CA at a time. Another, such as a new install, has it once that is away.
    pub(super) fn after(&self, report: &Report, known: &Child) -> Result<Child, FamilyError> {
        let Editor { cache, clock, .. } = &self.rotations.editor;
        let state = cache.state();
        let now = clock.now();
        let mut next = known.clone();
        if report.own_id != known.ca_id {
            if !known.ca_id.is_empty() && !self.roster.is_away(known) {
                return Err(FamilyError::TokenInUse);
            }
            next.ca_id.clone_from(&report.own_id);
            next.generation = 0;
        }
        next.reported_at = now;
        // A late report lowers nothing, and none can speak for a bundle that is yet to come.
        if report.ca_id == state.authorities.ca_id
            && report.restored_at == state.gap.map(|gap| gap.at)
            && report.generation <= state.authorities.generation
        {
            next.generation = next.generation.max(report.generation);
        }
        if report.issues_until.is_some() {
            next.issues_until = report.issues_until;
            next.whole_until = report.whole_until;
        }
        let keys = Vec::from_iter(report.jwt_keys.iter().map(|key| hex::encode(key.der())));
        let has_rested = now.duration_since(known.keys_changed_at).abs() >= self.roster.interval;
        if keys != known.jwt_keys && has_rested {
            next.jwt_keys = keys;
            next.keys_changed_at = now;
        }
        Ok(next)
    }

    /// Revokes the intermediates that a child has given up, so that they keep no root from retiring.
    /// After a failure, the next report tries again.
    async fn release(&self, session: &Session, report: &Report, child: &mut Child) {
        let given_up = report.leaked.iter().chain(&report.ended);
        let given_up = Vec::from_iter(given_up.map(Serial::to_string));
        if given_up != child.ended
            && let Ok(signers) =
                self.revoke(session, &report.leaked, RevocationReason::KeyCompromise).await
        {
            child.leaked_under.extend(signers.iter().map(AuthorityId::to_string));
            if self.revoke(session, &report.ended, RevocationReason::Superseded).await.is_ok() {
                child.ended = given_up;
            }
        }
    }

    /// Passes over what is not the caller's, and gives the signers of the rest.
    async fn revoke(
        &self,
        session: &Session,
        serials: &[Serial],
        reason: RevocationReason,
    ) -> Result<Vec<AuthorityId>, Error> {
        let caller = session.caller();
        let mut signers = Vec::new();
        for serial in serials {
            let record = self.revocations.journal.store.certificate(*serial).await?;
            if let Some(record) = record.filter(|it| caller.holds(&it.holder(), it.issued_at)) {
                signers.push(record.authority);
                self.revocations.record(caller, record, reason, false).await?;
            }
        }
        self.rotations.editor.cache.refresh().await.map(|()| signers)
    }
}
