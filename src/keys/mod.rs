//! Who holds the CA's private keys and signs with them.

mod handle;
mod pkcs11;
mod signer;
mod software;
mod uri;

pub use self::{
    handle::{KeyHandle, KeyRing},
    pkcs11::{Pkcs11Signer, TokenSettings},
    signer::{Signer, SignerError},
    software::SoftwareSigner,
    uri::Pkcs11Uri,
};
