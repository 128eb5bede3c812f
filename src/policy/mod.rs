//! Who may have which certificate. Pure: a caller and a request go in, a grant comes out.

mod caller;
mod grant;
mod pattern;
mod principal;
mod rate;
mod role;
#[cfg(test)]
mod tests;
mod token;

pub use self::{
    caller::Caller,
    grant::{Grant, MIN_LIFETIME, Policy, Refusal, Request},
    pattern::Pattern,
    principal::Principal,
    rate::Rate,
    role::Role,
    token::{Token, TokenId},
};
