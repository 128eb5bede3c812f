//! Who may have which certificate. Pure: a caller and a request go in, a grant comes out.

mod caller;
mod grant;
mod pattern;
mod principal;
mod rate;
mod rights;
mod role;
mod spiffe;
#[cfg(test)]
mod tests;
mod token;

pub use self::{
    caller::Caller,
    grant::{Grant, MIN_LIFETIME, Policy, Refusal},
    pattern::{Pattern, UriPattern},
    principal::Principal,
    rate::Rate,
    rights::Rights,
    role::Role,
    spiffe::TrustDomain,
    token::{Token, TokenId},
};
