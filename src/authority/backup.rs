//! Backups, and the stop of all writes that a move to another store needs.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::Semaphore;
use zeroize::Zeroizing;

use super::{Ca, Error, Session, audit::event};
use crate::{
    policy::Role,
    store::{Action, BackupChunk, Change},
};

impl Ca {
    /// Streams the whole CA, encrypted. If `last`, nothing more is written to this store.
    pub async fn backup(
        &self,
        session: &Session,
        passphrase: Zeroizing<String>,
        last: bool,
    ) -> Result<BoxStream<'static, Result<BackupChunk, Error>>, Error> {
        const ACTION: &str = "backup";
        self.require(session, Role::Admin, ACTION).await?;
        self.compared()?;
        let slot = if passphrase.trim().is_empty() {
            Err(Error::invalid("passphrase", "it is empty, and the backup holds the CA's keys"))
        } else {
            let busy = |_| Error::Overloaded("other backups are under way: try again".into());
            self.0.backups.0.clone().try_acquire_owned().map_err(busy)
        };
        let slot = self.audited(session, ACTION, "", slot).await?;
        if last {
            let events = vec![event(&session.caller, ACTION, "", "final: writes have stopped")];
            self.commit(Change { action: Action::Freeze(true), events, despite_freeze: true })
                .await?;
        } else {
            // A full disk is no reason to refuse a backup.
            self.note(event(&session.caller, ACTION, "", "requested")).await;
        }
        let chunks = self.0.store.backup(passphrase).map(move |chunk| {
            let _held = &slot;
            Ok(chunk?)
        });
        Ok(chunks.boxed())
    }

    /// Undoes a final backup.
    pub async fn resume_writes(&self, session: &Session) -> Result<(), Error> {
        const ACTION: &str = "resume-writes";
        self.require(session, Role::Admin, ACTION).await?;
        let events = vec![event(&session.caller, ACTION, "", "requested")];
        Ok(self
            .commit(Change { action: Action::Freeze(false), events, despite_freeze: true })
            .await?)
    }
}

/// Stretching a passphrase takes 64 MiB, so few backups run at once.
pub(super) struct Slots(Arc<Semaphore>);

impl Default for Slots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(2)))
    }
}
