//! Who may have which certificate. Pure: a caller and a request go in, a grant comes out.

mod caller;
mod child;
mod delegate;
mod grant;
mod join;
mod member;
mod oidc;
mod pattern;
mod payer;
mod principal;
mod rate;
mod refusal;
mod rights;
mod role;
mod spiffe;
#[cfg(test)]
mod tests;
mod token;

pub use self::{
    caller::Caller,
    child::{ChildError, domains_overlap},
    delegate::Delegate,
    grant::{Form, Grant, Policy},
    join::Join,
    member::Member,
    oidc::{
        Binding, Oidc, OidcError, PatternKind, Template, TemplateError, has_unverified_email,
        plain_issuer,
    },
    pattern::{Pattern, UriPattern},
    payer::Payer,
    principal::{MAX_TOKEN_NAME_BYTES, Principal, is_token_name},
    rate::Rate,
    refusal::{MIN_LIFETIME, Refusal},
    rights::Rights,
    role::Role,
    spiffe::TrustDomain,
    token::{AccountKeys, BindingKey, Method, Token, TokenId},
};
