//! Everything that is signed. No other part holds the signer.

mod issuer;
mod jwt;
mod status;

use std::{borrow::Cow, collections::BTreeMap, ops::Range, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

pub use self::issuer::{ExternalCa, Issuer};
use crate::{
    ca::{Clock, Error, FamilyError, Settings},
    keys::{KeyHandle, Signer, SignerError},
    pki::{
        AuthorityId, BACKDATE, CaProfile, Certificate, CryptoError, Csr, Hash, Imported, Instance,
        IssuerUrls, Limits, PrivateKey, PublicKey, Revoked, Serial, Subject, Trial, Unsigned, Uri,
        check_content,
    },
    policy::{Form, Grant},
    rotation::{Authorities, Authority, Objection, SigningRequest},
    store::{Record, Roots, StoreError},
};

#[derive(Clone)]
pub struct Signing {
    signer: Arc<dyn Signer>,
    clock: Clock,
    settings: Arc<Settings>,
    /// Why each key in a token failed when it was last used.
    failures: Arc<Mutex<BTreeMap<AuthorityId, SignerError>>>,
}

/// An authority that is not yet among the CA's, with its key.
pub struct Candidate {
    pub authority: Authority,
    pub key: KeyHandle,
}

pub struct JwtSvid {
    pub token: String,
    pub id: Uri,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

/// What an admin lets the next root be, beyond what its predecessor was.
#[derive(Clone, Copy, Default)]
pub struct Widening {
    /// In place of an intermediate.
    pub self_signed: bool,
    pub unconstrained: bool,
}

/// An issuer of any kind, as it signs.
struct SigningCa<'a> {
    id: AuthorityId,
    key: Cow<'a, KeyHandle>,
    /// Its certificate, and those above it. Empty for a key that signs its own certificate.
    path: Vec<&'a Certificate>,
    validity: Range<Timestamp>,
    urls: IssuerUrls,
}

impl Signing {
    pub fn new(signer: Arc<dyn Signer>, clock: Clock, settings: Arc<Settings>) -> Self {
        Self { signer, clock, settings, failures: Arc::default() }
    }

    /// Signs what was granted. It must not leave before it is on record.
    pub async fn granted(
        &self,
        roots: &Roots,
        grant: &Grant,
        key: &PublicKey,
        issuer: &Issuer,
        latest_end: Option<Timestamp>,
    ) -> Result<Record, Error> {
        let now = self.clock.now();
        let signer = self.signing_ca(roots, issuer)?;
        check(grant, key, issuer, &signer, &roots.authorities, now)?;

        let profile = grant.profile();
        let not_before = whole_second(now) - BACKDATE;
        // cert-manager's issuers give a validity of exactly the lifetime.
        let start = if matches!(issuer, Issuer::Ours) { not_before + BACKDATE } else { not_before };
        let not_after = start.checked_add(profile.lifetime).unwrap_or(Timestamp::MAX);
        let not_after = not_after.min(signer.validity.end);
        let not_after = not_after.min(latest_end.unwrap_or(not_after));
        let serial = Serial::generate(now)?;
        let instance = Instance { serial, key, not_before, not_after };
        let certificate = match (grant.form(), signer.path.first().copied(), &*signer.key) {
            (Form::Verbatim(content), ca, KeyHandle::Software(key)) => {
                let hash = Hash::for_rsa(key.public_key());
                let unsigned = Unsigned::custom(ca, content, &signer.urls, &instance, hash)?;
                let signature = key.sign_with_hash(hash, unsigned.content())?;
                unsigned.into_certificate(&signature)?
            }
            (Form::Leaf, Some(ca), key) => {
                let unsigned = Unsigned::leaf(ca, &profile.identity, &signer.urls, &instance)?;
                self.certificate(key, unsigned).await?
            }
            (Form::Child(child), Some(ca), key) => {
                self.certificate(key, Unsigned::child(ca, child, &signer.urls, &instance)?).await?
            }
            _ => return Err(CryptoError.into()),
        };
        Ok(Record {
            serial,
            certificate,
            authority: signer.id,
            requester: grant.principal().to_string(),
            issued_at: now,
            generation: roots.authorities.generation,
            lifetime: Some(profile.lifetime),
            acme_account: None,
            member: None,
            first: None,
            revocation: None,
        })
    }

    fn signing_ca<'a>(&self, roots: &'a Roots, issuer: &'a Issuer) -> Result<SigningCa<'a>, Error> {
        let external = |key: &PrivateKey, path, validity, urls: &IssuerUrls| SigningCa {
            id: key.public_key().id().into(),
            key: Cow::Owned(KeyHandle::Software(key.clone())),
            path,
            validity,
            urls: urls.clone(),
        };
        Ok(match issuer {
            Issuer::Ours
                if roots.authorities.is_vacant() || self.awaits_issuer(&roots.authorities) =>
            {
                return Err(Error::AwaitingIssuer);
            }
            Issuer::Ours => {
                let active = roots.authorities.active();
                SigningCa {
                    id: active.id,
                    key: Cow::Borrowed(key_of(roots, active.id)?),
                    path: active.path().collect(),
                    validity: active.not_before()..active.not_after(),
                    urls: self.urls(active),
                }
            }
            Issuer::External(ca) => {
                let validity = ca.certificate.not_before()..ca.not_after();
                external(&ca.key, ca.path().collect(), validity, &ca.urls)
            }
            Issuer::SelfSigned(key, urls) => {
                external(key, Vec::new(), Timestamp::MIN..Timestamp::MAX, urls)
            }
        })
    }

    /// Whether nothing is signed until an operator imports the next intermediate.
    pub fn awaits_issuer(&self, ours: &Authorities) -> bool {
        !self.settings.makes_roots(ours) && ours.is_stalled(self.clock.now())
    }

    /// A root to follow the active authority, unless this CA makes none.
    pub async fn next_root(
        &self,
        ours: &Authorities,
        widening: Widening,
    ) -> Result<Option<Candidate>, Error> {
        let may_leave = widening.self_signed && !self.settings.has_parent;
        if self.settings.await_issuer || !(self.settings.makes_roots(ours) || may_leave) {
            return Ok(None);
        }
        let limits = match widening.unconstrained {
            true => Limits::default(),
            false => limits_of(ours.active().path())?,
        };
        self.new_root(limits).await.map(Some)
    }

    /// Why [`Self::next_root`] gave none.
    pub fn why_no_root(&self) -> Error {
        match &*self.settings {
            Settings { has_parent: true, .. } => FamilyError::FollowsParent.into(),
            Settings { await_issuer: true, .. } => Error::MakesNoRoots,
            _ => Error::UnderParent,
        }
    }

    /// A new key, and its request for a CA's certificate.
    pub async fn new_request(
        &self,
        subject: Option<Subject>,
        inherited: Limits,
    ) -> Result<(SigningRequest, KeyHandle), Error> {
        let key = self.signer.generate(self.settings.ca_key_algorithm).await?;
        let profile = &CaProfile { inherited, ..self.settings.ca_profile.clone() };
        let usual = || profile.subject_for("intermediate", key.public_key().id().into());
        let subject = subject.map_or_else(usual, Ok).map_err(|_| CryptoError)?;
        let urls = self.requested_urls(key.public_key().id().into());
        let unsigned = Unsigned::request(key.public_key(), &subject, profile, &urls)?;
        let signature = self.signer.sign(&key, unsigned.content()).await?;
        let csr = Csr::from_der(unsigned.into_der(&signature)).map_err(|_| CryptoError)?;
        Ok((SigningRequest { csr, created_at: self.clock.now() }, key))
    }

    /// The CA among `certificates` that has this key, once it has signed a trial leaf.
    pub async fn try_out(
        &self,
        certificates: &[Certificate],
        key: &KeyHandle,
    ) -> Result<Imported, Error> {
        let trial = Trial::new(certificates, key.public_key(), self.clock.now())?;
        let signature = self.signer.sign(key, trial.content()).await?;
        Ok(trial.finish(&signature)?)
    }

    pub async fn find_key(
        &self,
        uri: &str,
        among: &[Certificate],
    ) -> Result<Option<KeyHandle>, Error> {
        let candidates = among.iter().map(|it| it.public_key().clone()).collect();
        self.signer.find(uri, candidates).await.map_err(|error| match error {
            SignerError::Unavailable(_) | SignerError::Crypto(_) => error.into(),
            other => Error::KeyUri(other),
        })
    }

    pub async fn destroy_key(&self, key: &KeyHandle) -> Result<(), Error> {
        Ok(self.signer.destroy(key).await?)
    }

    /// Has a key in a token sign something that is of no use, to see whether it can.
    pub async fn probe(&self, key: &KeyHandle) -> Result<(), Error> {
        match key.uri() {
            Some(_) => self.sign(key, b"service-ca asks whether this key signs").await.map(drop),
            None => Ok(()),
        }
    }

    pub fn failure(&self, id: AuthorityId) -> Option<SignerError> {
        self.failures.lock().get(&id).cloned()
    }

    pub async fn new_root(&self, inherited: Limits) -> Result<Candidate, Error> {
        if self.settings.await_issuer {
            return Err(Error::MakesNoRoots);
        }
        let key = self.signer.generate(self.settings.ca_key_algorithm).await?;
        let now = self.clock.now();
        let profile = CaProfile { inherited, ..self.settings.ca_profile.clone() };
        let unsigned = Unsigned::root(key.public_key(), &profile, now, self.settings.ca_lifetime)?;
        let authority = Authority::generated(self.certificate(&key, unsigned).await?, now);
        Ok(Candidate { authority, key })
    }

    /// The cross-certificate that the switch to the prepared authority needs, if it needs one.
    pub async fn cross(&self, roots: &Roots, now: Timestamp) -> Result<Option<Certificate>, Error> {
        let Some(root) = roots.authorities.root_to_cross_sign(now) else { return Ok(None) };
        self.cross_sign(roots, roots.authorities.active(), root, now).await.map(Some)
    }

    /// A CRL in DER.
    pub async fn crl(
        &self,
        roots: &Roots,
        issuer: &Authority,
        number: u64,
        validity: Range<Timestamp>,
        revoked: Vec<Revoked>,
    ) -> Result<Vec<u8>, Error> {
        let certificate = issuer.certificate.clone();
        let inherited = issuer.inherited.clone();
        let encode = move || Unsigned::crl(&certificate, number, validity, &revoked, &inherited);
        let unsigned = tokio::task::spawn_blocking(encode).await??;
        let signature = self.sign(key_of(roots, issuer.id)?, unsigned.content()).await?;
        Ok(unsigned.into_der(&signature))
    }

    async fn certificate(&self, key: &KeyHandle, unsigned: Unsigned) -> Result<Certificate, Error> {
        let signature = self.sign(key, unsigned.content()).await?;
        Ok(unsigned.into_certificate(&signature)?)
    }

    async fn sign(&self, key: &KeyHandle, message: &[u8]) -> Result<Vec<u8>, Error> {
        let outcome = self.signer.sign(key, message).await;
        let Some(uri) = key.uri() else { return Ok(outcome?) };
        let id = key.public_key().id().into();
        let mut failures = self.failures.lock();
        match &outcome {
            Ok(_) if failures.remove(&id).is_some() => {
                tracing::info!(key = %uri, "the key signs again")
            }
            Err(error) if failures.insert(id, error.clone()).as_ref() != Some(error) => {
                tracing::error!(key = %uri, %error, "a key in the token cannot sign");
            }
            _ => {}
        }
        Ok(outcome?)
    }
}

/// Refuses what the issuer may not sign, or what would not verify under it.
fn check(
    grant: &Grant,
    key: &PublicKey,
    issuer: &Issuer,
    signer: &SigningCa,
    ours: &Authorities,
    now: Timestamp,
) -> Result<(), Error> {
    let is_bound = issuer.is_bound_by_policy(ours)?;
    let is_ca = match grant.form() {
        Form::Leaf => false,
        // The issuer may have been imported, or dropped, since the grant was made.
        Form::Verbatim(_) if is_bound => return Err(StoreError::Stale.into()),
        Form::Verbatim(content) => check_content(&signer.path, content).map(|()| content.is_ca)?,
        // Chains are one longer under an authority that has children, which a rotation must know.
        Form::Child(_) if !ours.family.signers.contains(&signer.id) => {
            return Err(StoreError::Stale.into());
        }
        Form::Child(child) => check_content(&signer.path, &child.content()?).map(|()| true)?,
    };
    if (is_bound || !is_ca) && ours.find(key.id().into()).is_some() {
        return Err(Error::KeyIsAuthority);
    }
    if !is_ca && let Some(objection) = Objection::of(&signer.path, &grant.profile().identity) {
        return Err(objection.into());
    }
    let Range { start, end } = signer.validity;
    let is_early = start > now + BACKDATE.min(grant.profile().lifetime);
    if end <= now || (is_early && !grant.principal().is_essential()) {
        return Err(Error::IssuerNotValid { id: signer.id, start, end, now });
    }
    Ok(())
}

/// What a successor of these CAs inherits.
pub fn limits_of<'a>(path: impl IntoIterator<Item = &'a Certificate>) -> Result<Limits, Error> {
    Limits::of(path).map_err(|_| Error::UnreadableLimits)
}

pub fn whole_second(now: Timestamp) -> Timestamp {
    now - SignedDuration::from_nanos(now.subsec_nanosecond().into())
}

fn key_of(roots: &Roots, id: AuthorityId) -> Result<&KeyHandle, Error> {
    roots.keys.get(id).ok_or(Error::NoKey(id))
}
