//! What callers can read of the records and the audit trail.

use std::sync::Arc;

use super::{Admission, Clock, Described, Error, Mirror, Operation, Session};
use crate::{
    pki::Serial,
    policy::{Caller, Principal, Role},
    store::{AuditEvent, AuditQuery, CertificateQuery, Page, Record, Store},
};

#[derive(Clone)]
pub struct Lookups {
    pub(super) admission: Arc<Admission>,
    pub(super) mirror: Arc<Mirror>,
    pub(super) store: Store,
    pub(super) clock: Clock,
}

impl Lookups {
    pub async fn certificate(&self, session: &Session, serial: Serial) -> Result<Described, Error> {
        self.admission.allow(session, Operation::Lookup).await?;
        let record = visible_record(&self.store, session.caller(), serial).await?;
        if self.mirror.state().authorities.find(record.authority).is_none() {
            self.mirror.refresh().await?;
        }
        Ok(Described::new(record, &self.mirror.state().authorities, self.clock.now()))
    }

    pub async fn certificates(
        &self,
        session: &Session,
        mut query: CertificateQuery,
    ) -> Result<Page<Described>, Error> {
        self.admission.allow(session, Operation::Lookup).await?;
        let caller = session.caller();
        if caller.role == Role::Requester {
            let asked = query.requester.get_or_insert_with(|| caller.principal.to_string());
            if !caller.sees(&Principal::of_requester(asked)) {
                return Ok(Page { items: Vec::new(), next: None });
            }
        }
        query.limit = page_size(query.limit);
        let Page { items, next } = self.store.certificates(&query).await?;
        let (state, now) = (self.mirror.state(), self.clock.now());
        let items = items.into_iter().map(|record| Described::new(record, &state.authorities, now));
        Ok(Page { items: items.collect(), next })
    }

    pub async fn audit_events(
        &self,
        session: &Session,
        query: AuditQuery,
    ) -> Result<Page<AuditEvent>, Error> {
        self.admission.allow(session, Operation::Read).await?;
        Ok(self.store.audit(&AuditQuery { limit: page_size(query.limit), ..query }).await?)
    }
}

/// A record that `caller` may renew or revoke.
pub async fn controlled_record(
    store: &Store,
    caller: &Caller,
    serial: Serial,
) -> Result<Record, Error> {
    let record = visible_record(store, caller, serial).await?;
    if caller.controls(&record.holder()) { Ok(record) } else { Err(Error::NotHolder) }
}

/// Another requester's certificate looks like one that does not exist.
async fn visible_record(store: &Store, caller: &Caller, serial: Serial) -> Result<Record, Error> {
    let record = store.certificate(serial).await?;
    record.filter(|record| caller.sees(&record.holder())).ok_or(Error::NoSuchCertificate(serial))
}

fn page_size(asked: usize) -> usize {
    if asked == 0 { 100 } else { asked.min(500) }
}
