//! Certificates that are asked for field by field, from our authority or from somebody else's key.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use super::{Issuance, KeySource, Order};
use crate::{
    ca::{Error, Operation, Session, State, signing::whole_second, state::ATTEMPTS},
    pki::{
        AuthorityId, BACKDATE, Certificate, Content, Identity, Instance, IssuerUrls, KeyAlgorithm,
        PrivateKey, PublicKey, Serial, Unsigned,
    },
    policy::{Principal, Refusal},
    rotation::Standing,
    store::{Record, StoreError},
};

pub struct Commission<'a> {
    pub content: &'a Content,
    pub key: &'a PublicKey,
    pub lifetime: SignedDuration,
    pub issuer: Issuer<'a>,
    /// For the audit trail.
    pub reason: String,
}

#[derive(Clone, Copy)]
pub enum Issuer<'a> {
    Ours,
    SelfSigned(&'a PrivateKey, &'a IssuerUrls),
    Outside(&'a OutsideCa, &'a IssuerUrls),
}

/// A CA whose key somebody else keeps.
pub struct OutsideCa {
    pub key: PrivateKey,
    pub certificate: Certificate,
    /// The CAs above it, the nearest first.
    pub above: Vec<Certificate>,
}

impl OutsideCa {
    pub fn path(&self) -> Vec<Certificate> {
        [std::slice::from_ref(&self.certificate), &self.above].concat()
    }

    pub fn not_after(&self) -> Timestamp {
        self.above.iter().map(Certificate::not_after).fold(self.certificate.not_after(), Ord::min)
    }

    /// A cross-certificate for its successor, unless that would put a CA under our roots.
    pub fn vouch_for(
        &self,
        next: &Certificate,
        state: &State,
        now: Timestamp,
    ) -> Option<Certificate> {
        let can = state.authorities.standing(&self.path()) == Standing::Independent
            && now < self.not_after()
            && self.certificate.path_limit().is_none()
            && self.key.public_key() != next.public_key();
        can.then(|| Unsigned::cross(&self.certificate, next, now)?.sign_with(&self.key))?.ok()
    }
}

impl Issuance {
    /// Gives the certificate, and if we signed it, the chain after it.
    pub async fn commission(
        &self,
        session: &Session,
        commission: &Commission<'_>,
    ) -> Result<Vec<Certificate>, Error> {
        let (caller, started) = (session.caller(), Instant::now());
        let identity = Identity::try_from(commission.content);
        if let (Issuer::Ours, Ok(identity)) = (commission.issuer, &identity) {
            let order = Order {
                lifetime: Some(commission.lifetime),
                reason: commission.reason.clone(),
                ..Order::of(identity.clone(), KeySource::Proven(commission.key.clone()))
            };
            return Ok(self.issue(session, &order).await?.certificate.chain);
        }
        let names = identity.as_ref().map_or(&[][..], |identity| &identity.names);
        let work = async {
            let ticket = self.ticket(caller, started)?;
            for _ in 0..ATTEMPTS {
                let state = self.mirror.state();
                let record = self.sign_outside(session, commission, &state)?;
                ticket.iter().for_each(|ticket| ticket.charge(record.certificate.der().len()));
                let reason = &commission.reason;
                let recorded = self.record(caller, &record, &state, Operation::Issue, reason, None);
                if recorded.await?.is_some() {
                    self.journal.counters.count_issue(&record, started.elapsed());
                    return Ok(vec![record.certificate]);
                }
            }
            Err(StoreError::Stale.into())
        };
        self.admission.run(session, Operation::Issue.for_names(names), work).await
    }

    /// A key for a commission. Slow ones take turns by `holder`.
    pub async fn generate_key(
        &self,
        holder: &Principal,
        algorithm: KeyAlgorithm,
    ) -> Result<PrivateKey, Error> {
        self.keys.generate_in_turn(holder, algorithm, None).await
    }

    pub fn max_lifetime(&self) -> SignedDuration {
        self.policy.max_lifetime
    }

    fn sign_outside(
        &self,
        session: &Session,
        commission: &Commission<'_>,
        state: &State,
    ) -> Result<Record, Error> {
        let Commission { content, key, lifetime, issuer, .. } = *commission;
        let now = self.admission.authenticator.clock.now();
        let (serial, not_before) = (Serial::generate(now)?, whole_second(now) - BACKDATE);
        let mut instance = Instance { serial, key, not_before, not_after: not_before + lifetime };
        let (unsigned, signer) = match issuer {
            Issuer::Ours => {
                let beyond = Identity::try_from(content).err();
                return Err(beyond.map_or(Error::TaskFailed, |it| Refusal::Profile(it).into()));
            }
            Issuer::SelfSigned(signer, urls) => {
                (Unsigned::custom(None, content, urls, &instance)?, signer)
            }
            Issuer::Outside(ca, urls) => {
                let (start, end) = (ca.certificate.not_before(), ca.not_after());
                if end <= now {
                    let id = ca.key.public_key().id().into();
                    return Err(Error::IssuerNotValid { id, start, end, now });
                }
                instance.not_after = instance.not_after.min(end);
                let unsigned = match state.authorities.standing(&ca.path()) {
                    Standing::Independent => {
                        Unsigned::custom(Some(&ca.certificate), content, urls, &instance)?
                    }
                    // Our clients will accept it, so it gets no more than we would give.
                    Standing::Trusted => {
                        let identity = Identity::try_from(content).map_err(Refusal::Profile)?;
                        let grant =
                            self.policy.grant(session.caller(), identity, Some(lifetime))?;
                        Unsigned::leaf(&ca.certificate, &grant.profile().identity, urls, &instance)?
                    }
                    Standing::Dropped => return Err(Error::DroppedIssuer),
                };
                (unsigned, &ca.key)
            }
        };
        Ok(Record {
            serial,
            certificate: unsigned.sign_with(signer)?,
            authority: AuthorityId::from(signer.public_key().id()),
            requester: session.caller().principal.to_string(),
            issued_at: now,
            generation: state.authorities.generation,
            lifetime: Some(lifetime),
            acme_account: None,
            revocation: None,
        })
    }
}
