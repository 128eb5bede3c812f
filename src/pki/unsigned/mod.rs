//! Certificates and CRLs that lack only their signature. No private key is needed to make one.
//!
//! rcgen cannot encode every name (it drops a repeated `DC` or `OU`) or every key as it came. So it
//! writes a draft with those fields blank, and the original bytes go in afterwards.

mod leaf;

use std::collections::HashSet;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, KeyIdMethod, PublicKeyData, SignatureAlgorithm, SigningKey};

use super::fields::Fields;
use super::public_key::KeyKind;
use super::{
    CaProfile, Certificate, Content, CryptoError, Instance, IssuerUrls, PrivateKey, PublicKey,
    Revocations, Revoked, Subject, der, template,
};

pub struct Unsigned {
    content: Vec<u8>,
    algorithm: Vec<u8>,
    /// What a parser would find in it, if that is known.
    fields: Option<Box<Fields>>,
}

impl Unsigned {
    /// With no issuer, to be signed by its own key.
    pub fn custom(
        issuer: Option<&Certificate>,
        content: &Content,
        urls: &IssuerUrls,
        instance: &Instance<'_>,
    ) -> Result<Self, CryptoError> {
        let (params, subject) =
            (template::custom(content, urls, instance)?, content.subject.der()?);
        let originals = [(SUBJECT, &subject[..]), (KEY, instance.key.der())];
        let Some(issuer) = issuer else {
            let draft = params.self_signed(&Blank::like(instance.key)?)?;
            let originals = [&originals[..], &[(ISSUER, &subject)]].concat();
            let (fields, algorithm) = with_fields(draft.der(), &originals)?;
            return Ok(Self::new(&fields, algorithm));
        };
        Self::certificate(issuer, &params, &originals)
    }

    /// To be signed by `key` itself.
    pub fn root(
        key: &PublicKey,
        profile: &CaProfile,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, CryptoError> {
        let end = now.checked_add(lifetime).map_err(|_| CryptoError)?;
        let draft = template::root(key, profile, now, end)?.self_signed(&Blank::like(key)?)?;
        let subject = profile.root_subject(key)?.der()?;
        let originals = [(ISSUER, &subject[..]), (SUBJECT, &subject), (KEY, key.der())];
        let (fields, algorithm) = with_fields(draft.der(), &originals)?;
        Ok(Self::new(&fields, algorithm))
    }

    /// A request for a CA's certificate, to be signed by `key` itself.
    pub fn request(
        key: &PublicKey,
        subject: &Subject,
        profile: &CaProfile,
    ) -> Result<Self, CryptoError> {
        let draft = template::authority_request(profile)?.serialize_request(&Blank::like(key)?)?;
        let originals = [(REQUEST_SUBJECT, &subject.der()?[..]), (REQUEST_KEY, key.der())];
        let (fields, algorithm) = with_fields(draft.der(), &originals)?;
        Ok(Self::new(&fields, algorithm))
    }

    /// Lets clients that trust only `issuer` accept what `root` signs, until either of them ends.
    pub fn cross(
        issuer: &Certificate,
        root: &Certificate,
        now: Timestamp,
    ) -> Result<Self, CryptoError> {
        let params = template::cross(root, now, root.not_after().min(issuer.not_after()))?;
        let originals = [(SUBJECT, root.subject_der()), (KEY, root.public_key().der())];
        Self::certificate(issuer, &params, &originals)
    }

    /// The CRL lists `inherited` too, and `number` counts on from that one's.
    pub fn crl(
        issuer: &Certificate,
        number: u64,
        validity: Range<Timestamp>,
        revoked: &[Revoked],
        inherited: &Revocations,
    ) -> Result<Self, CryptoError> {
        let number = (&inherited.number + number).to_bytes_be();
        let params = template::crl(issuer, &number, validity.start, validity.end, revoked)?;
        let draft = params.signed_by(&drafter(issuer)?)?;
        let (mut fields, algorithm) =
            with_fields(draft.der(), &[(CRL_ISSUER, issuer.subject_der())])?;
        let mut entries = match revoked {
            [] => Vec::new(),
            _ => der::children(fields.remove(CRL_ENTRIES)).ok_or(CryptoError)?,
        };
        let own: HashSet<&[u8]> = revoked.iter().map(|entry| &entry.serial.0[..]).collect();
        let others = inherited.entries.iter().filter(|(serial, _)| !own.contains(&serial[..]));
        entries.extend(others.map(|(_, entry)| &entry[..]));
        let list = der::sequence(&entries);
        if !entries.is_empty() {
            fields.insert(CRL_ENTRIES, &list);
        }
        Ok(Self::new(&fields, algorithm))
    }

    /// The bytes to sign.
    pub fn content(&self) -> &[u8] {
        &self.content
    }

    pub fn into_der(self, signature: &[u8]) -> Vec<u8> {
        let signature =
            yasna::construct_der(|out| out.write_bitvec_bytes(signature, signature.len() * 8));
        der::sequence(&[&self.content, &self.algorithm, &signature])
    }

    pub fn into_certificate(mut self, signature: &[u8]) -> Result<Certificate, CryptoError> {
        match (self.fields.take(), self.into_der(signature)) {
            (Some(fields), der) => Ok(Certificate::with_fields(der, *fields)),
            (None, der) => Certificate::from_der(der).map_err(|_| CryptoError),
        }
    }

    pub fn sign_with(self, key: &PrivateKey) -> Result<Certificate, CryptoError> {
        let signature = key.sign(&self.content)?;
        self.into_certificate(&signature)
    }

    fn certificate(
        issuer: &Certificate,
        params: &CertificateParams,
        originals: &[(usize, &[u8])],
    ) -> Result<Self, CryptoError> {
        let drafter = drafter(issuer)?;
        let draft = params.signed_by(drafter.key(), &drafter)?;
        let originals = [originals, &[(ISSUER, issuer.subject_der())]].concat();
        let (fields, algorithm) = with_fields(draft.der(), &originals)?;
        Ok(Self::new(&fields, algorithm))
    }

    fn new(fields: &[&[u8]], algorithm: &[u8]) -> Self {
        Self { content: der::sequence(fields), algorithm: algorithm.to_vec(), fields: None }
    }
}

fn drafter(issuer: &Certificate) -> Result<rcgen::Issuer<'static, Blank>, CryptoError> {
    let mut params = template::blank();
    params.key_identifier_method = KeyIdMethod::PreSpecified(template::key_identifier(issuer));
    Ok(rcgen::Issuer::new(params, Blank::like(issuer.public_key())?))
}

/// The fields of `draft` with those at the given positions replaced, and its signature algorithm.
fn with_fields<'a>(
    draft: &'a [u8],
    originals: &[(usize, &'a [u8])],
) -> Result<(Vec<&'a [u8]>, &'a [u8]), CryptoError> {
    let envelope = der::children(draft).ok_or(CryptoError)?;
    let [content, algorithm, _] = envelope[..] else { return Err(CryptoError) };
    let mut fields = der::children(content).ok_or(CryptoError)?;
    for &(position, original) in originals {
        *fields.get_mut(position).ok_or(CryptoError)? = original;
    }
    Ok((fields, algorithm))
}

// Positions in TBSCertificate and TBSCertList (RFC 5280, sections 4.1 and 5.1).
const ISSUER: usize = 3;
const SUBJECT: usize = 5;
const KEY: usize = 6;
const CRL_ISSUER: usize = 2;
const CRL_ENTRIES: usize = 5;
// And in CertificationRequestInfo (RFC 2986).
const REQUEST_SUBJECT: usize = 1;
const REQUEST_KEY: usize = 2;

/// Stands in for both keys of a draft.
struct Blank(&'static SignatureAlgorithm);

impl Blank {
    /// With the algorithm that `key` signs by.
    fn like(key: &PublicKey) -> Result<Self, CryptoError> {
        Ok(Self(match key.kind() {
            KeyKind::P256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            KeyKind::P384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            KeyKind::P521 => &rcgen::PKCS_ECDSA_P521_SHA512,
            KeyKind::Ed25519 => &rcgen::PKCS_ED25519,
            KeyKind::Rsa { .. } => &rcgen::PKCS_RSA_SHA256,
            KeyKind::RsaPss | KeyKind::UnusualPoint | KeyKind::Other => return Err(CryptoError),
        }))
    }
}

impl PublicKeyData for Blank {
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0
    }

    /// rcgen asks only in order to derive a key identifier, and ours are always given.
    fn subject_public_key_info(&self) -> Vec<u8> {
        Vec::new()
    }
}

impl SigningKey for Blank {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

#[cfg(test)]
mod tests;
