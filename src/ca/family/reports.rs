//! What a parent makes of a child's report.

use jiff::Timestamp;

use super::{Children, FamilyError, Report, roster::Child};
use crate::{
    ca::{
        Error, Session,
        admission::Expense,
        roots::{Editor, Rotations},
        state::ATTEMPTS,
    },
    pki::{RevocationReason, Serial},
    policy::{Caller, Token},
    store::{Change, Record, StoreError},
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
            // After a failure, the next report tries again.
            let _ = self.release(session.caller(), report, &mut next).await;
            if !self.roster.is_worth_saving(&known, &next) {
                self.roster.keep(&token.name, next);
                return Ok(());
            }
            let (saved, write) = next.clone().saved(&token.name);
            let commit = async {
                let ticket = self.rotations.admission.ticket(session, Expense::Documents)?;
                Ok(ticket.commit(Change::of_documents(vec![write])).await?)
            };
            match commit.await {
                Err(Error::Store(StoreError::Conflict)) => self.roster.reload(&token.name).await?,
                outcome => {
                    // A child is not away because its reports cannot be stored.
                    self.roster.keep(&token.name, if outcome.is_ok() { saved } else { next });
                    return outcome;
                }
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
            next = self.roster.taken_over(known, &report.own_id).ok_or(FamilyError::TokenInUse)?;
        }
        next.reported_at = now;
        // Only a report on today's bundle counts, since a store that went back repeats generations.
        let generation = state.authorities.generation;
        if report.generation == generation && report.bundle_sha256 == state.bundle.sha256() {
            next.generation = generation;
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
    async fn release(
        &self,
        caller: &Caller,
        report: &Report,
        child: &mut Child,
    ) -> Result<(), Error> {
        let given_up = report.leaked.iter().chain(&report.ended);
        let given_up = Vec::from_iter(given_up.map(Serial::to_string));
        if given_up == child.ended {
            return Ok(());
        }
        let leaked = self.records_of(caller, &report.leaked).await?;
        let mut signers =
            Vec::from_iter(leaked.iter().map(|it| (it.authority, it.certificate.not_after())));
        if leaked.len() < report.leaked.len() {
            let Rotations { editor, settings, .. } = &self.rotations;
            let end = editor
                .clock
                .now()
                .saturating_add(settings.subordinate_lifetime)
                .unwrap_or(Timestamp::MAX);
            signers.extend(self.signers_of(&[]).into_iter().map(|in_doubt| (in_doubt, end)));
        }
        child.note_leaks(signers);
        // A namesake may warn of a key, but cannot vouch that it is gone.
        let mut ended = self.records_of(caller, &report.ended).await?;
        ended.retain(|it| caller.holds(&it.holder(), it.issued_at));
        for (records, reason) in
            [(leaked, RevocationReason::KeyCompromise), (ended, RevocationReason::Superseded)]
        {
            for record in records {
                self.revocations.record(caller, record, reason, false).await?;
            }
        }
        child.ended = given_up;
        self.rotations.editor.cache.refresh().await
    }

    /// Those that are intermediates of the caller's name. It may have got them with an earlier token.
    async fn records_of(&self, caller: &Caller, serials: &[Serial]) -> Result<Vec<Record>, Error> {
        let is_own = |it: &Record| it.holder() == caller.principal && it.certificate.is_child();
        let mut records = Vec::new();
        for serial in serials {
            records
                .extend(self.revocations.journal.store.certificate(*serial).await?.filter(is_own));
        }
        Ok(records)
    }
}
