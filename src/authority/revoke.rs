//! Revocation and its lists.

use std::collections::HashMap;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::{
    Ca, Described, Error, Session,
    audit::{EventExt, event},
    state::ATTEMPTS,
};
use crate::{
    pki::{AuthorityId, BACKDATE, RevocationReason, Serial},
    policy::{Caller, Role},
    rotation::ChangeError,
    store::{Action, Change, Record, Revocation, StoreError},
};

const CRL_VALIDITY: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Anyone may ask for a CRL, so one is signed only this often, and after each revocation.
const CRL_REUSE: SignedDuration = SignedDuration::from_hours(1);

impl Ca {
    pub async fn revoke(
        &self,
        session: &Session,
        serial: Serial,
        reason: RevocationReason,
    ) -> Result<Described, Error> {
        let outcome = async {
            for _ in 0..ATTEMPTS {
                let record = self.controlled_record(session, serial).await?;
                match self.record_revocation(&session.caller, record, reason).await {
                    // Another call revoked it meanwhile, and that one's reason may have to stand.
                    Err(StoreError::Stale) => {}
                    record => return Ok(Described::new(record?, &self.state().authorities)),
                }
            }
            Err(StoreError::Stale.into())
        };
        self.audited(session, "revoke", serial, outcome.await).await
    }

    async fn record_revocation(
        &self,
        caller: &Caller,
        mut record: Record,
        reason: RevocationReason,
    ) -> Result<Record, StoreError> {
        let (serial, leaked) = (record.serial, reason == RevocationReason::KeyCompromise);
        // A requester's word must not ban a key, which others may share.
        let block_key =
            (leaked && caller.role == Role::Admin).then(|| record.certificate.public_key().id());
        let earlier = record.revocation.as_ref();
        let is_first = earlier.is_none();
        let raises = leaked && earlier.is_some_and(|earlier| earlier.reason != reason);
        if is_first || raises || block_key.is_some() {
            let at = earlier.map_or_else(Timestamp::now, |earlier| earlier.at);
            let revocation = Revocation { at, reason, by: caller.name.clone() };
            record.revocation = Some(revocation.clone());
            self.commit(Change {
                action: Action::Revoke { serial, is_first, revocation, block_key },
                events: vec![
                    event(caller, "revoke", serial, reason).about(record.certificate.names()),
                ],
                despite_freeze: false,
            })
            .await?;
            self.0.counters.revoked.inc_by(is_first.into());
        }
        Ok(record)
    }

    /// The CRL of an authority, by default the active one, in DER.
    pub async fn crl(&self, id: Option<AuthorityId>) -> Result<Bytes, Error> {
        let mut crls = self.0.crls.0.lock().await;
        let (state, now) = (self.state(), Timestamp::now());
        let id = id.unwrap_or(state.authorities.active().id);
        let authority = state.authorities.find(id).ok_or(ChangeError::Unknown(id))?;
        let refusal = |why: &str| Error::Precondition(format!("{id} has no CRL: {why}"));
        let issuer = authority.issuer.clone().ok_or_else(|| refusal("its key is not here"))?;
        if !authority.certificate.signs_crls() {
            return Err(refusal("its certificate's key usage lacks cRLSign"));
        }
        if let Some(crl) = crls.get(&id)
            && crl.revocations == state.revocations
            && (crl.signed_at..crl.signed_at + CRL_REUSE).contains(&now)
        {
            return Ok(crl.der.clone());
        }
        // RFC 5280 wants an entry to outlast its certificate by one list.
        let revoked = self.0.store.revoked(id, now - CRL_VALIDITY).await?;
        // The time is a number that rises across restarts and replicas with nothing stored.
        let number = now.as_microsecond().unsigned_abs();
        let sign = move || issuer.sign_crl(number, now - BACKDATE, now + CRL_VALIDITY, &revoked);
        let der = Bytes::from(tokio::task::spawn_blocking(sign).await??);
        crls.insert(id, Crl { der: der.clone(), signed_at: now, revocations: state.revocations });
        Ok(der)
    }
}

#[derive(Default)]
pub(super) struct Crls(Mutex<HashMap<AuthorityId, Crl>>);

struct Crl {
    der: Bytes,
    signed_at: Timestamp,
    revocations: u64,
}
