//! What a way in keeps between requests. Its writes pass the same checks as any other.

use std::sync::Arc;

use super::{
    Admission, Clock, Error, Limit, Operation, Session,
    admission::DISK_RETRY,
    journal::{Journal, event},
};
use crate::store::{Action, Change, Disk, Document, DocumentHead, DocumentWrite};

pub struct Documents {
    pub(super) admission: Arc<Admission>,
    pub(super) journal: Journal,
    pub clock: Clock,
}

impl Documents {
    pub async fn get(&self, key: &str) -> Result<Option<Document>, Error> {
        Ok(self.journal.store.document(key).await?)
    }

    /// The first `limit` unexpired ones whose keys go on from `prefix`.
    pub async fn under(&self, prefix: &str, limit: usize) -> Result<Vec<DocumentHead>, Error> {
        Ok(self.journal.store.documents(prefix, self.clock.now(), limit).await?)
    }

    /// Writes all of them or none. `note` is the subject and the reason of an audit event.
    pub async fn write(
        &self,
        session: &Session,
        operation: Operation,
        documents: Vec<DocumentWrite>,
        note: Option<(&str, &str)>,
    ) -> Result<(), Error> {
        let work = async {
            // Anyone may make an account, so strangers are the first to stop.
            let is_full = match session.token_id() {
                Some(_) => Disk::is_in_reserve,
                None => Disk::is_near_reserve,
            };
            if self.journal.store.disk().is_some_and(is_full) {
                return Err(Error::Limited { limit: Limit::DiskReserve, retry_after: DISK_RETRY });
            }
            let (now, caller) = (self.clock.now(), session.caller());
            let event =
                note.map(|(subject, why)| event(now, caller, operation.action(), subject, why));
            let change = Change { documents, ..Change::new(Action::None, Vec::from_iter(event)) };
            Ok(self.journal.commit(change).await?)
        };
        self.admission.run(session, operation, work).await
    }

    pub async fn new_nonce(&self) -> Result<[u8; 18], Error> {
        Ok(self.journal.store.new_nonce().await?)
    }

    pub async fn redeem_nonce(&self, nonce: [u8; 18]) -> Result<bool, Error> {
        Ok(self.journal.store.redeem_nonce(nonce).await?)
    }
}
