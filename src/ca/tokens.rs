//! Bearer tokens.

use std::sync::Arc;

use jiff::SignedDuration;
use zeroize::Zeroizing;

use super::{
    AdminToken, Admission, Clock, Error, Mirror, Operation, Session, admin_token::secret_from,
    admission::SECRET_PREFIX, journal::event,
};
use crate::{
    pki::{Names, random, sha256},
    policy::{Pattern, Rate, Role, Token},
    store::{Action, Change},
};

const MAX_NAME_BYTES: usize = 63;

pub struct Tokens {
    pub(super) admission: Arc<Admission>,
    pub(super) mirror: Arc<Mirror>,
    pub(super) admin: AdminToken,
    /// In a cluster RBAC is another way in, so there the last admin token may go.
    pub(super) clustered: bool,
    pub(super) clock: Clock,
}

impl Tokens {
    /// The secret for `admin.token`, unless that token was deleted.
    pub fn admin_secret(&self) -> Option<Zeroizing<String>> {
        self.admin.secret_among(&self.mirror.tokens().tokens.live)
    }

    pub async fn create(
        &self,
        session: &Session,
        new: NewToken,
    ) -> Result<(Zeroizing<String>, Token), Error> {
        let work = async {
            new.check()?;
            let (secret, now) = (secret_from(random()?), self.clock.now());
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
            let action = Operation::CreateToken.action();
            let events = vec![event(now, session.caller(), action, &token.name, rights)];
            self.mirror.commit(Change::new(Action::AddToken(token.clone()), events)).await?;
            Ok((secret, token))
        };
        self.admission.run(session, Operation::CreateToken.on(&new.name), work).await
    }

    pub async fn list(&self, session: &Session) -> Result<Vec<Token>, Error> {
        self.admission.allow(session, Operation::Read).await?;
        Ok(self.mirror.tokens().tokens.live.clone())
    }

    pub async fn delete(&self, session: &Session, name: &str) -> Result<(), Error> {
        let work = async {
            let (now, action) = (self.clock.now(), Operation::DeleteToken.action());
            let events = vec![event(now, session.caller(), action, name, "requested")];
            let keep_admin_at = (!self.clustered).then_some(now);
            let action = Action::DeleteToken { name: name.to_owned(), keep_admin_at };
            Ok(self.mirror.commit(Change::new(action, events)).await?)
        };
        // A secret is easily pasted for a name, and must not be audited.
        let subject = if name.starts_with(SECRET_PREFIX) { "" } else { name };
        self.admission.run(session, Operation::DeleteToken.on(subject), work).await
    }
}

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
            Err(Error::TokenName { maximum: MAX_NAME_BYTES })
        } else if self.role == Role::Requester && !(1..=Names::MAX).contains(&self.allowed.len()) {
            Err(Error::AllowedNamesCount)
        } else if self.role != Role::Requester && !self.allowed.is_empty() {
            Err(Error::AllowedNamesIgnored(self.role))
        } else if self.lifetime.is_some_and(|lifetime| !lifetime.is_positive()) {
            Err(Error::TokenLifetime)
        } else {
            Ok(())
        }
    }
}
