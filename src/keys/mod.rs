//! Who holds the CA's private keys and signs with them.

mod handle;
mod signer;
mod software;

pub use self::{
    handle::{KeyHandle, KeyRing},
    signer::{Signer, SignerError},
    software::SoftwareSigner,
};
