//! Bearer tokens.

use jiff::{SignedDuration, Timestamp};
use zeroize::Zeroizing;

use super::{
    Ca, Error, Session,
    audit::{event, system},
};
use crate::{
    pki::{Names, SealKey, random, sha256},
    policy::{Pattern, Rate, Role, Token},
    store::{Action, Change, Store},
};

/// Tells our tokens from Kubernetes', and lets secret scanners find them.
pub(super) const SECRET_PREFIX: &str = "sca_";
pub(super) const FIRST_ADMIN: &str = "admin";
const MAX_NAME_BYTES: usize = 63;

pub struct NewToken {
    pub name: String,
    pub role: Role,
    pub allowed: Vec<Pattern>,
    pub allow_client_auth: bool,
    pub lifetime: Option<SignedDuration>,
    pub rate: Option<Rate>,
}

impl NewToken {
    fn check(&self) -> Result<(), Error> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(plain) {
            let cause =
                format!("use 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores");
            return Err(Error::invalid("name", cause));
        }
        if self.role == Role::Requester && !(1..=Names::MAX).contains(&self.allowed.len()) {
            let cause = format!("a requester needs 1 to {}, such as *.shop.svc", Names::MAX);
            return Err(Error::invalid("allowed_names", cause));
        }
        if self.role != Role::Requester && !self.allowed.is_empty() {
            let cause = format!("they bind only a requester, and would not bind an {}", self.role);
            return Err(Error::invalid("allowed_names", cause));
        }
        if self.lifetime.is_some_and(|lifetime| !lifetime.is_positive()) {
            return Err(Error::invalid("lifetime", "the token would never work"));
        }
        Ok(())
    }
}

impl Ca {
    /// The secret for `admin.token`, unless that token was deleted.
    pub fn admin_secret(&self) -> Option<Zeroizing<String>> {
        derived_secret(&self.state().tokens, &self.0.seal)
    }

    pub async fn create_token(
        &self,
        session: &Session,
        new: NewToken,
    ) -> Result<(Zeroizing<String>, Token), Error> {
        const ACTION: &str = "create-token";
        self.require(session, Role::Admin, ACTION).await?;
        let outcome = async {
            new.check()?;
            self.compared()?;
            let (secret, now) = (secret_from(random()?), Timestamp::now());
            let token = Token {
                name: new.name.clone(),
                hash: sha256(secret.as_bytes()),
                role: new.role,
                allowed: new.allowed.clone(),
                allow_client_auth: new.allow_client_auth,
                created_at: now,
                expires_at: new.lifetime.map(|lifetime| now + lifetime),
                salt: None,
                rate: new.rate,
            };
            let allowed = new.allowed.iter().map(|pattern| format!(", allowed {pattern}"));
            let rate = new.rate.map(|rate| format!(", rate {rate}")).unwrap_or_default();
            let rights = format!("role {}{rate}{}", new.role, allowed.collect::<String>());
            let events = vec![event(&session.caller, ACTION, &token.name, rights)];
            let action = Action::AddToken(token.clone());
            self.commit(Change { action, events, despite_freeze: false }).await?;
            Ok((secret, token))
        };
        self.audited(session, ACTION, &new.name, outcome.await).await
    }

    pub async fn tokens(&self, session: &Session) -> Result<Vec<Token>, Error> {
        self.require(session, Role::Auditor, "read").await?;
        let mut tokens = self.state().tokens.clone();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    pub async fn delete_token(&self, session: &Session, name: &str) -> Result<(), Error> {
        const ACTION: &str = "delete-token";
        self.require(session, Role::Admin, ACTION).await?;
        let outcome = async {
            self.compared()?;
            // In a cluster, RBAC is another way in.
            let keep_admin_at = (!self.settings().clustered).then(Timestamp::now);
            let events = vec![event(&session.caller, ACTION, name, "requested")];
            let action = Action::DeleteToken { name: name.to_owned(), keep_admin_at };
            Ok(self.commit(Change { action, events, despite_freeze: false }).await?)
        };
        // A secret is easily pasted for a name, and must not be audited.
        let subject = if name.starts_with(SECRET_PREFIX) { "" } else { name };
        self.audited(session, ACTION, subject, outcome.await).await
    }
}

/// Gives the token `admin` a new secret, and deletes those that a restore put in its place.
pub async fn reset_admin(store: &Store, seal: &SealKey) -> Result<Zeroizing<String>, Error> {
    const REASON: &str = "reset offline";
    let secret = put_admin(store, seal, FIRST_ADMIN, REASON).await?;
    let tokens = store.control().await?.map(|control| control.tokens).unwrap_or_default();
    for Token { name, .. } in
        tokens.into_iter().filter(|token| token.salt.is_some() && token.name != FIRST_ADMIN)
    {
        let events = vec![event(&system("offline"), "delete-token", &name, REASON)];
        let action = Action::DeleteToken { name, keep_admin_at: None };
        store.commit(Change { action, events, despite_freeze: true }).await?;
    }
    Ok(secret)
}

/// The secret of an admin token that derives from `seal`. Under another seal key than the
/// backup's none does, so one is added and the old ones keep working.
pub async fn ensure_admin(store: &Store, seal: &SealKey) -> Result<Zeroizing<String>, Error> {
    let tokens = store.control().await?.map(|control| control.tokens).unwrap_or_default();
    match derived_secret(&tokens, seal) {
        Some(secret) => Ok(secret),
        None => {
            let name = format!("restore-{}", hex::encode(random::<4>()?));
            put_admin(store, seal, &name, "no admin token derives from this seal key").await
        }
    }
}

async fn put_admin(
    store: &Store,
    seal: &SealKey,
    name: &str,
    reason: &str,
) -> Result<Zeroizing<String>, Error> {
    let (secret, token) = derived_admin(name, seal)?;
    let events = vec![event(&system("offline"), "create-token", name, reason)];
    store.commit(Change { action: Action::PutToken(token), events, despite_freeze: true }).await?;
    Ok(secret)
}

/// An admin token that whoever holds the seal key can work out again, and nobody else.
pub(super) fn derived_admin(
    name: &str,
    seal: &SealKey,
) -> Result<(Zeroizing<String>, Token), Error> {
    let salt = random()?;
    let secret = derive(seal, &salt);
    let token = Token {
        name: name.to_owned(),
        hash: sha256(secret.as_bytes()),
        role: Role::Admin,
        allowed: Vec::new(),
        allow_client_auth: true,
        created_at: Timestamp::now(),
        expires_at: None,
        salt: Some(salt),
        rate: None,
    };
    Ok((secret, token))
}

fn derived_secret(tokens: &[Token], seal: &SealKey) -> Option<Zeroizing<String>> {
    let derived = tokens.iter().filter_map(|token| Some((token, derive(seal, &token.salt?))));
    let matching = derived.filter(|(token, secret)| token.hash == sha256(secret.as_bytes()));
    matching.max_by_key(|(token, _)| token.created_at).map(|(_, secret)| secret)
}

fn derive(seal: &SealKey, salt: &[u8; 16]) -> Zeroizing<String> {
    secret_from(seal.derive(&[b"admin token ".as_slice(), salt].concat()))
}

fn secret_from(bytes: [u8; 32]) -> Zeroizing<String> {
    format!("{SECRET_PREFIX}{}", hex::encode(bytes)).into()
}
