//! Certificate signing requests. Only the key and the names are ever taken from one.

use x509_parser::asn1_rs::{FromDer as _, Oid, oid};
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use x509_parser::oid_registry::{OID_PKCS9_EXTENSION_REQUEST, OID_X509_EXT_SUBJECT_ALT_NAME};
use x509_parser::x509::X509Name;

use super::pem::{self, Kind, PemError};
use super::public_key::UnfitKey;
use super::signature::{SignatureError, Signed};
use super::{CryptoError, Name, NameError, PrivateKey, PublicKey, Subject, der, template};

/// A request whose sender has proved that it holds a sound key.
#[derive(Clone, Debug)]
pub struct Csr {
    key: PublicKey,
    /// A bad name matters only if the caller gives no names of its own.
    names: Result<Vec<Name>, CsrNameError>,
    has_other_names: bool,
}

impl Csr {
    /// Twice what a hundred of the longest names need.
    pub const MAX_BYTES: usize = 64 * 1024;

    pub fn parse(text: &str) -> Result<Self, CsrError> {
        if text.len() > Self::MAX_BYTES {
            return Err(CsrError::TooLarge);
        }
        let mut requests = pem::blocks(text).filter(|block| block.kind() == Kind::Request);
        match (requests.next(), requests.next()) {
            (Some(request), None) => Self::from_der(&request.decode()?),
            (Some(_), Some(_)) => Err(CsrError::Several),
            (None, _) => Err(Kind::found_in(text).map_or(CsrError::Missing, CsrError::Other)),
        }
    }

    /// A request in PEM.
    pub fn create(key: &PrivateKey, names: &[Name]) -> Result<String, CryptoError> {
        let request =
            template::named(&Subject::named_after(names), names)?.serialize_request(key.pair())?;
        Ok(pem::encode("CERTIFICATE REQUEST", request.der()))
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.key
    }

    /// Its DNS names and addresses, or else its common name, or else nothing.
    pub fn names(&self) -> Result<Vec<Name>, CsrNameError> {
        self.names.clone()
    }

    /// Whether it asks for a URI, an email address or another kind of name that is never issued.
    pub fn has_other_names(&self) -> bool {
        self.has_other_names
    }

    /// Reads field by field, so that an odd attribute that is of no use here cannot fail the request.
    fn from_der(der: &[u8]) -> Result<Self, CsrError> {
        let signed = Signed::parse(der).ok_or(CsrError::Malformed)?;
        let fields = der::children(signed.content).ok_or(CsrError::Malformed)?;
        let [_version, subject, key, attributes @ ..] = fields.as_slice() else {
            return Err(CsrError::Malformed);
        };
        let key = PublicKey::from_der(key).ok_or(CsrError::Malformed)?;
        key.check()?;
        signed.verify(&key)?;

        let asked = match attributes {
            [] => Vec::new(),
            [attributes] => alternative_names(attributes).ok_or(CsrError::Malformed)?,
            _ => return Err(CsrError::Malformed),
        };
        let has_other_names = asked.iter().any(Option::is_none);
        let mut names: Vec<_> =
            asked.into_iter().flatten().map(|name| name.map_err(CsrNameError::Listed)).collect();
        if names.is_empty() {
            let (_, subject) = X509Name::from_der(subject).map_err(|_| CsrError::Malformed)?;
            let common_name = subject.iter_common_name().last().map(der::attribute_text);
            names.extend(common_name.map(|name| name.parse().map_err(CsrNameError::Common)));
        }
        Ok(Self { key, names: names.into_iter().collect(), has_other_names })
    }
}

/// Each is `None` unless it is a DNS name or an address.
fn alternative_names(attributes: &[u8]) -> Option<Vec<Option<Result<Name, NameError>>>> {
    let mut names = Vec::new();
    for extension in requested_extensions(attributes)? {
        let (_, kind) = Oid::from_der(der::children(extension)?.first()?).ok()?;
        if kind != OID_X509_EXT_SUBJECT_ALT_NAME {
            continue;
        }
        let (_, extension) = X509Extension::from_der(extension).ok()?;
        let ParsedExtension::SubjectAlternativeName(list) = extension.parsed_extension() else {
            return None;
        };
        for name in &list.general_names {
            names.push(match name {
                GeneralName::DNSName(name) => Some(name.parse()),
                GeneralName::IPAddress(octets) => Some(Ok(Name::from_octets(octets)?)),
                GeneralName::Invalid(..) => return None,
                _ => None,
            });
        }
    }
    Some(names)
}

fn requested_extensions(attributes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut extensions = Vec::new();
    for attribute in der::children(attributes)? {
        let [kind, values] = der::children(attribute)?[..] else { return None };
        let (_, kind) = Oid::from_der(kind).ok()?;
        if kind == OID_PKCS9_EXTENSION_REQUEST || kind == MICROSOFT_EXTENSION_REQUEST {
            extensions.extend(der::children(der::children(values)?.first()?)?);
        }
    }
    Some(extensions)
}

const MICROSOFT_EXTENSION_REQUEST: Oid<'static> = oid!(1.3.6.1.4.1.311.2.1.14);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CsrError {
    #[error("the CSR is larger than the limit of {} KiB", Csr::MAX_BYTES / 1024)]
    TooLarge,
    #[error(
        "no CSR found: expected PEM that starts with -----BEGIN CERTIFICATE REQUEST----- \
         (`openssl req -inform DER` converts a binary one)"
    )]
    Missing,
    #[error("this is {0}, not a CSR: make one with `openssl req -new -key KEY`")]
    Other(&'static str),
    #[error("found several CSRs: send one at a time")]
    Several,
    #[error("the CSR is unreadable: {0}")]
    Pem(#[from] PemError),
    #[error("the CSR is damaged: it is not a valid PKCS#10 request")]
    Malformed,
    #[error("the CSR is refused: {0}")]
    Key(#[from] UnfitKey),
    #[error("the CSR is refused: {0}")]
    Signature(#[from] SignatureError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CsrNameError {
    #[error(transparent)]
    Listed(NameError),
    #[error("the CSR lists no DNS name or address, and its common name {0}")]
    Common(NameError),
}

#[cfg(test)]
mod tests;
