//! Revocation and its lists.

mod crls;
mod revoke;

pub use self::{crls::Crls, revoke::Revocations};
