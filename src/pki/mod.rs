//! Names, keys, requests, certificates and signing. Nothing here does I/O or reads a clock.

mod algorithm;
mod bundle;
mod certificate;
mod certificate_file;
mod constraints;
mod content;
mod crl;
mod crypto;
mod csr;
mod der;
mod duration;
mod import;
mod jwk;
mod name;
mod pem;
mod pkcs12;
mod private_key;
mod profile;
mod public_key;
mod revocation;
mod seal;
mod serial;
mod signature;
mod subject;
mod template;
#[cfg(test)]
mod test_ca;
mod text;
mod unlock;
mod unsigned;
mod uri;
mod usage;
mod verify;
#[cfg(test)]
mod workshop;

pub use algorithm::KeyAlgorithm;
pub use bundle::Bundle;
pub use certificate::{Certificate, chain_pem};
pub use certificate_file::CertificateError;
pub use content::{Content, ContentError, IssuerUrls, NameKind};
pub use crl::{Crl, CrlError, Revocations};
pub use crypto::{CryptoError, random, sha256};
pub use csr::{Csr, CsrNameError};
pub use duration::{DurationError, format_duration, parse_duration};
pub use import::{ImportError, Imported, read_roots};
pub use jwk::svid_authority;
pub use name::{Name, NameError, Names};
pub use pem::encode as encode_pem;
pub use pkcs12::{PASSWORD as KEYSTORE_PASSWORD, Protection, java_objection, keystore_pkcs12};
pub use private_key::{KeyError, PrivateKey};
pub use profile::{BACKDATE, BeyondProfile, Identity, Instance, Profile, Usages};
pub use public_key::{AuthorityId, KeyId, PublicKey};
pub use revocation::{RevocationReason, Revoked, crl_pem};
pub use seal::{SealError, SealKey};
pub use serial::{Serial, SerialError};
pub use subject::{Subject, SubjectError};
#[cfg(test)]
pub use test_ca::TestCa;
pub use text::{quote, text};
pub use unlock::{UnlockError, is_key_store, unlock, unlock_certificates};
pub use unsigned::Unsigned;
pub use uri::{Uri, UriError};
pub use verify::{VerifyError, leads_to, verify, verify_client};
