//! Signing.
//!
//! rcgen cannot encode every name (it drops a repeated `DC` or `OU`) or every key as it came. So it
//! writes an unsigned draft with those fields blank, the original bytes go in, and the result is
//! signed once.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, KeyIdMethod, PublicKeyData, SignatureAlgorithm, SigningKey};

use super::{
    Certificate, CryptoError, ImportError, KeyAlgorithm, Names, PrivateKey, PublicKey, Revocations,
    Revoked, Serial, der, template,
};

/// A CA certificate with its key, ready to sign. Cheap to clone.
#[derive(Clone)]
pub struct Issuer(Arc<Signer>);

struct Signer {
    certificate: Certificate,
    key: PrivateKey,
    drafter: rcgen::Issuer<'static, Blank>,
}

/// All that differs from one leaf to the next.
#[derive(Clone, Copy, Debug)]
pub struct Leaf<'a> {
    pub serial: Serial,
    pub key: &'a PublicKey,
    pub names: &'a Names,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub client_auth: bool,
}

/// Lets a node whose clock runs slow accept a certificate issued just now.
pub const BACKDATE: SignedDuration = SignedDuration::from_secs(60);

impl Issuer {
    pub fn new(certificate: Certificate, key: PrivateKey) -> Result<Self, ImportError> {
        if certificate.public_key() != key.public_key() {
            return Err(ImportError::WrongKey);
        }
        if !certificate.is_ca() {
            return Err(ImportError::NotCa(certificate.subject()));
        }
        let mut params = template::named(&[])?;
        params.key_identifier_method =
            KeyIdMethod::PreSpecified(template::key_identifier(&certificate));
        let drafter = rcgen::Issuer::new(params, Blank(key.pair().algorithm()));
        Ok(Self(Arc::new(Signer { certificate, key, drafter })))
    }

    pub fn new_root(
        algorithm: KeyAlgorithm,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, CryptoError> {
        let key = PrivateKey::generate(algorithm)?;
        let end = now.checked_add(lifetime).map_err(|_| CryptoError)?;
        let root = template::root(key.public_key(), now, end)?.self_signed(key.pair())?;
        let root = Certificate::from_der(root.der().to_vec()).map_err(|_| CryptoError)?;
        Self::new(root, key).map_err(|_| CryptoError)
    }

    pub fn certificate(&self) -> &Certificate {
        &self.0.certificate
    }

    pub fn key(&self) -> &PrivateKey {
        &self.0.key
    }

    pub fn sign_leaf(&self, leaf: &Leaf<'_>) -> Result<Certificate, CryptoError> {
        let issuer = self.certificate().subject_der();
        self.certify(&template::leaf(leaf)?, &[(ISSUER, issuer), (KEY, leaf.key.der())])
    }

    /// Lets clients that trust only this CA accept what `root` signs, until either of them ends.
    pub fn cross_sign(
        &self,
        root: &Certificate,
        now: Timestamp,
    ) -> Result<Certificate, CryptoError> {
        let end = root.not_after().min(self.certificate().not_after());
        let originals = [
            (ISSUER, self.certificate().subject_der()),
            (SUBJECT, root.subject_der()),
            (KEY, root.public_key().der()),
        ];
        self.certify(&template::cross(root, now, end)?, &originals)
    }

    /// A CRL in DER. It lists `inherited` too, and `number` counts on from that one's.
    pub fn sign_crl(
        &self,
        number: u64,
        validity: Range<Timestamp>,
        revoked: &[Revoked],
        inherited: &Revocations,
    ) -> Result<Vec<u8>, CryptoError> {
        let (issuer, number) = (self.certificate(), (&inherited.number + number).to_bytes_be());
        let params = template::crl(issuer, &number, validity.start, validity.end, revoked)?;
        let draft = params.signed_by(&self.0.drafter)?;
        let (mut fields, algorithm) =
            with_fields(draft.der(), &[(CRL_ISSUER, issuer.subject_der())])?;
        let mut entries = match revoked {
            [] => Vec::new(),
            _ => der::children(fields.remove(CRL_ENTRIES)).ok_or(CryptoError)?,
        };
        let own: HashSet<&[u8]> = revoked.iter().map(|entry| &entry.serial.0[..]).collect();
        let others = inherited.entries.iter().filter(|(serial, _)| !own.contains(&serial[..]));
        entries.extend(others.map(|(_, entry)| &entry[..]));
        let list = sequence(&entries);
        if !entries.is_empty() {
            fields.insert(CRL_ENTRIES, &list);
        }
        self.sign(&fields, algorithm)
    }

    fn certify(
        &self,
        params: &CertificateParams,
        originals: &[(usize, &[u8])],
    ) -> Result<Certificate, CryptoError> {
        let draft = params.signed_by(self.0.drafter.key(), &self.0.drafter)?;
        let (fields, algorithm) = with_fields(draft.der(), originals)?;
        Certificate::from_der(self.sign(&fields, algorithm)?).map_err(|_| CryptoError)
    }

    fn sign(&self, fields: &[&[u8]], algorithm: &[u8]) -> Result<Vec<u8>, CryptoError> {
        let content = sequence(fields);
        let signature = self.key().pair().sign(&content)?;
        Ok(yasna::construct_der(|writer| {
            writer.write_sequence(|out| {
                out.next().write_der(&content);
                out.next().write_der(algorithm);
                out.next().write_bitvec_bytes(&signature, signature.len() * 8);
            });
        }))
    }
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

fn sequence(items: &[&[u8]]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|out| items.iter().for_each(|item| out.next().write_der(item)));
    })
}

// Positions in TBSCertificate and TBSCertList (RFC 5280, sections 4.1 and 5.1).
const ISSUER: usize = 3;
const SUBJECT: usize = 5;
const KEY: usize = 6;
const CRL_ISSUER: usize = 2;
const CRL_ENTRIES: usize = 5;

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Issuer").field(self.certificate()).finish()
    }
}

/// Stands in for both keys of a draft.
struct Blank(&'static SignatureAlgorithm);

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
