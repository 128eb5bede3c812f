//! Revocation and its lists.

use std::collections::HashMap;

use bytes::Bytes;
use futures::{TryStreamExt, future};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::{
    Ca, Described, Error, Session,
    audit::{EventExt, event},
    records,
    state::ATTEMPTS,
};
use crate::{
    pki::{AuthorityId, BACKDATE, KeyId, RevocationReason, Serial},
    policy::{Caller, Role},
    rotation::ChangeError,
    store::{Action, CertificateQuery, Change, Record, Revocation, StoreError},
};

const CRL_VALIDITY: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Anyone may ask for a CRL, so one is signed only this often, and after each revocation.
const CRL_REUSE: SignedDuration = SignedDuration::from_hours(1);

/// A revoked certificate, and how many others went with it because they have the same key.
pub struct Revoked {
    pub certificate: Described,
    pub others: u64,
}

impl Ca {
    pub async fn revoke(
        &self,
        session: &Session,
        serial: Serial,
        reason: RevocationReason,
    ) -> Result<Revoked, Error> {
        let outcome = async {
            self.compared()?;
            let record = self.controlled_record(session, serial).await?;
            // A requester's word must not ban a key, which others may share.
            let (caller, leaked) = (&session.caller, reason == RevocationReason::KeyCompromise);
            let blocks_key = leaked && caller.role == Role::Admin;
            let record = self.record_revocation(caller, record, reason, blocks_key).await;
            // A failure shows in the health, and the driver tries again.
            let _ = self.refresh().await;
            let (record, mut others) = (record?, 0);
            if leaked {
                // A search of every record takes long, and must end even if the caller hangs up.
                let (ca, caller) = (self.clone(), caller.clone());
                let key = record.certificate.public_key().id();
                others = tokio::spawn(async move { ca.revoke_key(&caller, key).await }).await??;
            }
            Ok(Revoked { certificate: Described::new(record, &self.state().authorities), others })
        };
        self.audited(session, "revoke", serial, outcome.await).await
    }

    /// Revokes the live certificates for `key` that `caller` controls, and counts them.
    async fn revoke_key(&self, caller: &Caller, key: KeyId) -> Result<u64, Error> {
        let _turn = self.0.key_searches.turn(&caller.name).await;
        let query = CertificateQuery {
            requester: (caller.role != Role::Admin).then(|| caller.name.clone()),
            expires_after: Some(Timestamp::now()),
            ..CertificateQuery::default()
        };
        let reason = RevocationReason::KeyCompromise;
        let count = records::matching(&self.0.store, query)
            .try_filter(|record| {
                let is_done = record.revocation.as_ref().is_some_and(|it| it.reason == reason);
                future::ready(record.certificate.public_key().id() == key && !is_done)
            })
            .map_ok(|record| async move {
                let was_live = record.revocation.is_none();
                self.record_revocation(caller, record, reason, false).await.map(|_| was_live)
            })
            .try_buffer_unordered(64)
            .try_fold(0, |count, was_live| future::ok(count + u64::from(was_live)))
            .await;
        let _ = self.refresh().await;
        count
    }

    async fn record_revocation(
        &self,
        caller: &Caller,
        mut record: Record,
        reason: RevocationReason,
        blocks_key: bool,
    ) -> Result<Record, Error> {
        let serial = record.serial;
        for _ in 0..ATTEMPTS {
            let earlier = record.revocation.as_ref();
            let is_first = earlier.is_none();
            let raises = reason == RevocationReason::KeyCompromise
                && earlier.is_some_and(|earlier| earlier.reason != reason);
            if !(is_first || raises || blocks_key) {
                return Ok(record);
            }
            let at = earlier.map_or_else(Timestamp::now, |earlier| earlier.at);
            let revocation = Revocation { at, reason, by: caller.name.clone() };
            let block_key = blocks_key.then(|| record.certificate.public_key().id());
            let change = Change {
                action: Action::Revoke {
                    serial,
                    is_first,
                    revocation: revocation.clone(),
                    block_key,
                },
                events: vec![
                    event(caller, "revoke", serial, reason).about(record.certificate.names()),
                ],
                despite_freeze: false,
            };
            match self.record(change).await {
                Ok(()) => {
                    self.0.counters.revoked.inc_by(is_first.into());
                    return Ok(Record { revocation: Some(revocation), ..record });
                }
                // Another call revoked it meanwhile, and that one's reason may have to stand.
                Err(StoreError::Stale) => {
                    record = self.0.store.certificate(serial).await?.unwrap_or(record);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(StoreError::Stale.into())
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
        let basis = (state.authorities_version, state.revocations);
        if let Some(crl) = crls.get(&id)
            && crl.basis == basis
            && (crl.signed_at..crl.signed_at + CRL_REUSE).contains(&now)
        {
            return Ok(crl.der.clone());
        }
        // RFC 5280 wants an entry to outlast its certificate by one list.
        let revoked = self.0.store.revoked(id, now - CRL_VALIDITY).await?;
        // The time is a number that rises across restarts and replicas with nothing stored.
        let number = now.as_microsecond().unsigned_abs();
        let (validity, inherited) =
            (now - BACKDATE..now + CRL_VALIDITY, authority.inherited.clone());
        let sign = move || issuer.sign_crl(number, validity, &revoked, &inherited);
        let der = Bytes::from(tokio::task::spawn_blocking(sign).await??);
        crls.insert(id, Crl { der: der.clone(), signed_at: now, basis });
        Ok(der)
    }
}

#[derive(Default)]
pub(super) struct Crls(Mutex<HashMap<AuthorityId, Crl>>);

struct Crl {
    der: Bytes,
    signed_at: Timestamp,
    /// The version of the authorities, and the count of revocations.
    basis: (u64, u64),
}
