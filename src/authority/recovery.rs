//! Brings a store that has gone back up to what is still known: from a sealed copy, or from memory.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{
    Ca, Error, State,
    audit::{event, system},
    founding::new_root,
    state::ATTEMPTS,
    tokens::ensure_admin,
};
use crate::{
    policy::{Token, TokenId},
    store::{Action, Change, Control, Gap, GapCause, MAX_TOKENS, RecoveryCopy, StoreError},
};

impl Ca {
    /// The content for the recovery Secret, which is `earlier` if that is up to date.
    pub fn recovery_copy(&self, state: &State, earlier: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        Ok(RecoveryCopy::seal(state, earlier, &self.0.seal)?)
    }

    /// Takes up whatever the store lacks of a sealed copy. Returns why the copy is of no use, if so.
    pub(super) async fn catch_up(&self, sealed: &[u8]) -> Result<Option<&'static str>, Error> {
        let copy = match RecoveryCopy::open(sealed, &self.0.seal) {
            Err(StoreError::WrongSealKey) => return Ok(Some("was sealed with another seal key")),
            copy => copy?,
        };
        for attempt in 0..ATTEMPTS {
            let state = self.state();
            if state.authorities.ca_id != copy.authorities.ca_id {
                return Ok(Some("is of another CA"));
            }
            let deleted: HashSet<_> = copy.deleted_tokens.iter().collect();
            let is_deleted = |token: &Token| deleted.contains(&token.id());
            let is_current = state.authorities.includes(&copy.authorities)
                && !state.tokens.iter().any(is_deleted);
            // A store that the CA has moved away from is behind by design.
            if is_current || state.frozen {
                return Ok(None);
            }
            // Another replica may have written the copy a moment ago.
            if attempt == 0 {
                self.refresh().await?;
                continue;
            }
            let mut control = self.merge(Control::clone(&state), &copy, GapCause::Recovery).await?;
            control.authorities.lose_track_of_leaves();
            match self.commit(repair(control, state.version, GapCause::Recovery)).await {
                Err(StoreError::Stale) => continue,
                outcome => outcome?,
            }
            tracing::error!("{}", describe(GapCause::Recovery));
            if state.tokens.iter().any(|token| token.salt.is_some() && is_deleted(token)) {
                ensure_admin(&self.0.store, &self.0.seal).await?;
            }
            return self.refresh().await.map(|()| None);
        }
        Err(StoreError::Stale.into())
    }

    /// Writes what this replica remembers into a database that has lost it.
    pub(super) async fn repair_from_memory(&self) -> Result<(), Error> {
        let known = self.state();
        let stored = self.0.store.control_for_repair().await?;
        let mut stored = stored.filter(|it| it.authorities.ca_id == known.authorities.ca_id).ok_or_else(|| {
            let advice = "the database no longer holds this CA: restore it, or restart to accept what it holds";
            Error::Unavailable(advice.into())
        })?;
        let expected_version = stored.version;
        let names: HashSet<_> = stored.tokens.iter().map(|token| token.name.clone()).collect();
        let was_replaced = |token: &Token| {
            stored
                .tokens
                .iter()
                .any(|it| it.name == token.name && known.deleted_tokens.contains(&it.id()))
        };
        let lost = known.tokens.iter().filter(|it| !names.contains(&it.name) || was_replaced(it));
        stored.tokens.extend(lost.cloned().collect::<Vec<_>>());
        let stored = Control {
            version: known.version,
            authorities_version: known.authorities_version,
            revocations: known.revocations,
            frozen: stored.frozen || known.frozen,
            ..stored
        };
        let copy = RecoveryCopy {
            authorities: known.authorities.clone(),
            deleted_tokens: known.deleted_tokens.clone(),
        };
        let control = self.merge(stored, &copy, GapCause::Failover).await?;
        self.record(repair(control, expected_version, GapCause::Failover)).await?;
        tracing::error!("{}", describe(GapCause::Failover));
        Ok(())
    }

    async fn merge(
        &self,
        mut control: Control,
        copy: &RecoveryCopy,
        cause: GapCause,
    ) -> Result<Control, Error> {
        let (spare, now) = (new_root(self.settings()).await?, Timestamp::now());
        control.authorities = control.authorities.merge(&copy.authorities, spare, now)?;
        let mut deleted: HashSet<TokenId> = control.deleted_tokens.iter().copied().collect();
        control.deleted_tokens.extend(copy.deleted_tokens.iter().filter(|id| deleted.insert(**id)));
        control.deleted_tokens.drain(..control.deleted_tokens.len().saturating_sub(MAX_TOKENS));
        control.tokens.retain(|token| !deleted.contains(&token.id()));
        Ok(Control { gap: Some(Gap { cause, at: now }), ..control })
    }
}

pub(super) fn repair(control: Control, expected_version: u64, cause: GapCause) -> Change {
    let active = control.authorities.active().id;
    Change {
        events: vec![event(&system("recovery"), "restore", active, describe(cause))],
        action: Action::Repair { control, expected_version },
        despite_freeze: true,
    }
}

/// What happened, and what is missing because of it.
pub(super) fn describe(cause: GapCause) -> &'static str {
    match cause {
        GapCause::Restore => {
            "the store was restored from a backup: later certificates, revocations and token changes \
             are not on record"
        }
        GapCause::Recovery => {
            "the authorities were recovered from a sealed copy: later records and revocations are \
             missing, so revoke again what was revoked"
        }
        GapCause::Failover => {
            "the database went back to an earlier state: roots and tokens were repaired from memory, \
             but the latest records and revocations are missing, so revoke again what was revoked"
        }
    }
}
