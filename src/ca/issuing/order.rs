use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::{
    ca::{Error, ExternalCa, Issuer},
    pki::{
        BACKDATE, Certificate, Content, Csr, CsrNameError, Identity, KeyAlgorithm, Name, NameError,
        Names, PublicKey, Serial, Subject, Uri, Usages,
    },
    policy::{Policy, Principal, Refusal, Token},
    store::{DocumentWrite, Record},
};

/// A request for a certificate, in the same form from every way in.
#[derive(Clone)]
pub struct Order {
    /// If it has no names, no URIs and no subject, the CSR's names are taken.
    pub names: Vec<Name>,
    pub uris: Vec<Uri>,
    /// By default it follows from the names.
    pub subject: Option<Subject>,
    pub usages: Usages,
    /// Whether it is for the caller's SPIFFE ID.
    pub spiffe: bool,
    /// All that was asked for field by field. Only an issuer apart from our bundle signs it as it is.
    pub content: Option<Arc<Content>>,
    /// If set, it is for the intermediate of this token's child, and the token says all.
    pub child: Option<Arc<Token>>,
    pub key: KeySource,
    pub issuer: Issuer,
    pub lifetime: Option<SignedDuration>,
    /// For the audit trail.
    pub reason: String,
    /// The certificate ends by then, whatever its lifetime.
    pub not_after: Option<Timestamp>,
    pub acme_account: Option<String>,
    pub documents: Option<Documents>,
    /// Whether a stream will renew it.
    pub is_streamed: bool,
    /// The [`Record::line`] of the certificate that it replaces.
    pub line: Option<Serial>,
}

/// What is stored in the same commit as the record, so that an ACME order or a machine's key has
/// exactly one successor.
type Documents = Arc<dyn Fn(&Record) -> Vec<DocumentWrite> + Send + Sync>;

#[derive(Clone)]
pub enum KeySource {
    Csr(Csr),
    Generate(KeyAlgorithm),
    /// The way in has made sure that the caller holds this key.
    Proven(PublicKey),
}

impl Order {
    /// A server's certificate of the default lifetime.
    pub fn new(names: Vec<Name>, key: KeySource) -> Self {
        Self {
            names,
            uris: Vec::new(),
            subject: None,
            usages: Usages::Server,
            spiffe: false,
            content: None,
            child: None,
            key,
            issuer: Issuer::Ours,
            lifetime: None,
            reason: String::new(),
            not_after: None,
            acme_account: None,
            documents: None,
            is_streamed: false,
            line: None,
        }
    }

    pub fn of(Identity { names, uris, subject, usages }: Identity, key: KeySource) -> Self {
        Self { uris, subject: Some(subject), usages, ..Self::new(names.to_vec(), key) }
    }

    pub fn of_content(content: Content, key: KeySource, issuer: Issuer) -> Self {
        let identity = Identity::within(&content);
        Self { content: Some(content.into()), issuer, ..Self::of(identity, key) }
    }

    /// A cross-certificate, by which `old` vouches for the root `next` until either of them ends.
    pub fn of_cross(old: ExternalCa, next: &Certificate) -> Option<Self> {
        let content = Content::of(next)?.without_names();
        let key = KeySource::Proven(next.public_key().clone());
        Some(Self {
            lifetime: Some(next.not_after().duration_since(next.not_before()) + BACKDATE),
            not_after: Some(next.not_after()),
            reason: format!("cross-signs {}", next.serial_hex()),
            ..Self::of_content(content, key, Issuer::External(old.into()))
        })
    }

    /// What policy is asked for.
    pub(super) fn identity(&self, policy: &Policy, holder: &Principal) -> Result<Identity, Error> {
        if let Some(content) = &self.content {
            Identity::try_from(&**content).map_err(Refusal::Profile)?;
        }
        if self.spiffe {
            if self.subject.is_some() || !self.uris.is_empty() || self.usages == Usages::Client {
                return Err(Error::MixedSvid);
            }
            let names = Names::possibly_none(self.names.clone()).map_err(Error::Names)?;
            return Ok(Identity::svid(policy.spiffe_id(holder)?, names));
        }
        let has_subject = self.subject.as_ref().is_some_and(|subject| !subject.is_empty());
        let needs_names = self.uris.is_empty() && (self.usages.include_server() || !has_subject);
        let names = match &self.key {
            KeySource::Csr(csr) if self.names.is_empty() && needs_names && !has_subject => {
                Names::new(csr.names()?).map_err(CsrNameError::Listed)?
            }
            _ => Names::possibly_none(self.names.clone()).map_err(Error::Names)?,
        };
        if names.is_empty() && needs_names {
            return Err(if has_subject {
                Error::OnlySubject
            } else {
                Error::Names(NameError::None)
            });
        }
        let mut uris = self.uris.clone();
        uris.sort();
        uris.dedup();
        if names.len() + uris.len() > Names::MAX {
            return Err(Error::Names(NameError::TooMany));
        }
        let subject = self.subject.clone().unwrap_or_else(|| Subject::named_after(&names));
        Ok(Identity { names, uris, subject, usages: self.usages })
    }

    /// Whether it is for the names, subject and uses that `leaf` has.
    pub(in crate::ca) fn asks_for(
        &self,
        leaf: &Certificate,
        policy: &Policy,
        holder: &Principal,
    ) -> bool {
        let both = Identity::of(leaf).zip(self.identity(policy, holder).ok());
        both.is_some_and(|(held, asked)| self.is_met_by(held, &asked))
    }

    /// A default subject depends on the order of the names, which does not count.
    pub(super) fn is_met_by(&self, mut held: Identity, granted: &Identity) -> bool {
        if self.subject.is_none() && held.subject == Subject::named_after(&held.names) {
            held.subject = granted.subject.clone();
        }
        held == *granted
    }

    pub(super) fn warnings(&self, granted: &Identity) -> Vec<String> {
        match &self.key {
            KeySource::Csr(csr) => csr.left_out_of(granted),
            KeySource::Generate(_) | KeySource::Proven(_) => Vec::new(),
        }
    }
}
