use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use crate::{
    ca::{Clock, Error, Mirror, signing::Signing},
    pki::{AuthorityId, BACKDATE},
    rotation::ChangeError,
    store::Store,
};

const VALIDITY: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Anyone may ask for a CRL, so one is signed only this often, and after each revocation.
const REUSE: SignedDuration = SignedDuration::from_hours(1);

pub struct Crls {
    mirror: Arc<Mirror>,
    store: Store,
    signing: Signing,
    clock: Clock,
    latest: Mutex<HashMap<AuthorityId, Signed>>,
}

struct Signed {
    der: Bytes,
    at: Timestamp,
    /// The version of the authorities, and the count of revocations.
    basis: (u64, u64),
}

impl Crls {
    pub(in crate::ca) fn new(
        mirror: Arc<Mirror>,
        store: Store,
        signing: Signing,
        clock: Clock,
    ) -> Self {
        Self { mirror, store, signing, clock, latest: Mutex::default() }
    }

    /// The CRL of an authority, by default the active one, in DER.
    pub async fn get(&self, id: Option<AuthorityId>) -> Result<Bytes, Error> {
        let mut latest = self.latest.lock().await;
        let (state, now) = (self.mirror.state(), self.clock.now());
        state.unless_halted()?;
        let id = id.unwrap_or(state.authorities.active().id);
        let authority = state.authorities.find(id).ok_or(ChangeError::Unknown(id))?;
        if !authority.is_ours() {
            return Err(Error::NoKey(id));
        }
        if !authority.certificate.signs_crls() {
            return Err(Error::NoCrlSign(id));
        }
        let basis = (state.authorities_version, self.mirror.head().revocations);
        if let Some(crl) = latest.get(&id)
            && crl.basis == basis
            && (crl.at..crl.at + REUSE).contains(&now)
        {
            return Ok(crl.der.clone());
        }
        // RFC 5280 wants an entry to outlast its certificate by one list.
        let revoked = self.store.revoked(id, now - VALIDITY).await?;
        let validity = now - BACKDATE..now + VALIDITY;
        let der = Bytes::from(self.signing.crl(&state, authority, validity, revoked).await?);
        latest.insert(id, Signed { der: der.clone(), at: now, basis });
        Ok(der)
    }
}
