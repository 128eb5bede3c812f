//! Everything that the CA's keys sign. No other part holds the signer.

use std::{ops::Range, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Clock, Error};
use crate::{
    keys::{KeyHandle, Signer},
    pki::{
        AuthorityId, BACKDATE, Certificate, Instance, IssuerUrls, KeyAlgorithm, PublicKey, Revoked,
        Serial, Unsigned,
    },
    policy::Grant,
    rotation::Authority,
    store::{Record, Roots},
};

#[derive(Clone)]
pub struct Signing {
    signer: Arc<dyn Signer>,
    clock: Clock,
    root_algorithm: KeyAlgorithm,
    root_lifetime: SignedDuration,
}

/// An authority that is not yet among the CA's, with its key.
pub struct Candidate {
    pub authority: Authority,
    pub key: KeyHandle,
}

impl Signing {
    pub fn new(
        signer: Arc<dyn Signer>,
        clock: Clock,
        root_algorithm: KeyAlgorithm,
        root_lifetime: SignedDuration,
    ) -> Self {
        Self { signer, clock, root_algorithm, root_lifetime }
    }

    /// Signs what was granted with the active authority. It must not leave before it is on record.
    pub async fn leaf(
        &self,
        roots: &Roots,
        grant: &Grant,
        key: &PublicKey,
    ) -> Result<Record, Error> {
        let (issuer, profile, now) =
            (roots.authorities.active(), grant.profile(), self.clock.now());
        if roots.authorities.find(key.id().into()).is_some() {
            return Err(Error::KeyIsAuthority);
        }
        if let Some(objection) = issuer.objection_to(&profile.identity) {
            return Err(objection.into());
        }
        let second = whole_second(now);
        let (id, start, end) = (issuer.id, issuer.not_before(), issuer.not_after());
        let not_after = end.min(second + profile.lifetime);
        if end <= now || (not_after <= start && !grant.principal().is_essential()) {
            return Err(Error::IssuerNotValid { id, start, end, now });
        }
        let serial = Serial::generate(now)?;
        let instance = Instance { serial, key, not_before: second - BACKDATE, not_after };
        let urls = IssuerUrls::default();
        let unsigned = Unsigned::leaf(&issuer.certificate, &profile.identity, &urls, &instance)?;
        Ok(Record {
            serial,
            certificate: self.certificate(key_of(roots, id)?, unsigned).await?,
            authority: id,
            requester: grant.principal().to_string(),
            issued_at: now,
            generation: roots.authorities.generation,
            lifetime: Some(profile.lifetime),
            revocation: None,
        })
    }

    pub async fn new_root(&self) -> Result<Candidate, Error> {
        let key = self.signer.generate(self.root_algorithm).await?;
        let now = self.clock.now();
        let unsigned = Unsigned::root(key.public_key(), now, self.root_lifetime)?;
        let authority = Authority::generated(self.certificate(&key, unsigned).await?, now);
        Ok(Candidate { authority, key })
    }

    /// The cross-certificate that the switch to the prepared authority needs, if it needs one.
    pub async fn cross(&self, roots: &Roots, now: Timestamp) -> Result<Option<Certificate>, Error> {
        let Some(root) = roots.authorities.root_to_cross_sign(now) else { return Ok(None) };
        let active = roots.authorities.active();
        let unsigned = Unsigned::cross(&active.certificate, root, now)?;
        self.certificate(key_of(roots, active.id)?, unsigned).await.map(Some)
    }

    /// A CRL in DER.
    pub async fn crl(
        &self,
        roots: &Roots,
        issuer: &Authority,
        validity: Range<Timestamp>,
        revoked: Vec<Revoked>,
    ) -> Result<Vec<u8>, Error> {
        // The time is a number that rises across restarts and replicas with nothing stored.
        let number = self.clock.now().as_microsecond().unsigned_abs();
        let (certificate, inherited) = (issuer.certificate.clone(), issuer.inherited.clone());
        let encode = move || Unsigned::crl(&certificate, number, validity, &revoked, &inherited);
        let unsigned = tokio::task::spawn_blocking(encode).await??;
        let signature = self.signer.sign(key_of(roots, issuer.id)?, unsigned.content()).await?;
        Ok(unsigned.into_der(&signature))
    }

    async fn certificate(&self, key: &KeyHandle, unsigned: Unsigned) -> Result<Certificate, Error> {
        let signature = self.signer.sign(key, unsigned.content()).await?;
        Ok(unsigned.into_certificate(&signature)?)
    }
}

pub fn whole_second(now: Timestamp) -> Timestamp {
    now - SignedDuration::from_nanos(now.subsec_nanosecond().into())
}

fn key_of(roots: &Roots, id: AuthorityId) -> Result<&KeyHandle, Error> {
    roots.keys.get(id).ok_or(Error::NoKey(id))
}
