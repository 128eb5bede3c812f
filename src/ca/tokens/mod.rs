//! Making and changing tokens.

mod admin;
mod settings;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use zeroize::Zeroizing;

use self::{admin::secret_from, settings::describe};
pub use self::{
    admin::{AdminToken, FIRST_ADMIN},
    settings::{Allowed, JoinUpdate, NewToken, OidcUpdate, TokenUpdate},
};
use crate::{
    api::JOIN_SECRET_PREFIX,
    ca::{
        Admission, Clock, Error, FamilyError, Operation, Session, Settings, StateCache,
        admission::SECRET_PREFIX,
        family::{Roster, token_warnings},
        journal::event,
        state::ATTEMPTS,
    },
    pki::{format_duration, random, sha256},
    policy::{BindingKey, Join, Method, PatternKind, Refusal, Rights, Role, Token, TokenId},
    rotation::ChangeError,
    store::{Action, CertificateQuery, Change, StoreError},
};

pub struct Tokens {
    pub(super) admission: Arc<Admission>,
    pub(super) cache: Arc<StateCache>,
    pub(super) admin: AdminToken,
    pub(super) roster: Arc<Roster>,
    pub(super) settings: Arc<Settings>,
    pub(super) clock: Clock,
}

impl Tokens {
    /// The secret for `admin.token`, unless that token was deleted.
    pub fn admin_secret(&self) -> Option<Zeroizing<String>> {
        self.admin.secret_among(&self.cache.tokens().tokens.live)
    }

    pub async fn create(
        &self,
        session: &Session,
        new: NewToken,
    ) -> Result<(Secrets, Token), Error> {
        let work = async {
            let now = self.clock.now();
            let method = new.method(now)?;
            let secret = secret_from(SECRET_PREFIX, random()?);
            let blank = Token::new(&new.name, &secret, new.role, Rights::default(), now);
            let is_first_of_its_name = !self.has_certificates(&new.name).await?;
            let mut token = Token { method, is_first_of_its_name, ..blank };
            let acme_key = new.acme.then(|| self.give_acme_key(&mut token)).transpose()?;
            let bearer = match &mut token.method {
                Method::Secret => secret,
                Method::Join(join) => give_join_secret(join, now)?,
                Method::Oidc(_) => Zeroizing::default(),
            };
            new.settings.apply(&mut token, now)?;
            self.check_child(&token).await?;
            let action = Operation::CreateToken.action();
            let events = vec![event(now, session.caller(), action, &token.name, describe(&token))];
            self.cache.commit(Change::new(Action::AddToken(token.clone()), events)).await?;
            Ok((Secrets { bearer, acme_key }, token))
        };
        self.admission.run(session, Operation::CreateToken.on(subject(&new.name)), work).await
    }

    /// Gives the token as it is afterwards, and the warnings.
    pub async fn update(
        &self,
        session: &Session,
        name: &str,
        update: TokenUpdate,
    ) -> Result<(Token, Vec<String>), Error> {
        let claims = |token: &Token| token.oidc().map(|it| it.claims.clone()).unwrap_or_default();
        let mut before = Vec::new();
        let token = self.revise(session, Operation::UpdateToken, name, |token, now| {
            before = claims(token);
            update.apply(token, now).map(|()| describe(token))
        });
        let token = token.await?;
        let after = claims(&token);
        let dropped = before.iter().filter(|old| after.iter().all(|new| new.claim != old.claim));
        let mut warnings = self.warnings(&token);
        warnings
            .extend(dropped.map(|old| {
                format!("the claims were all replaced, so a JWT no longer needs {old}")
            }));
        Ok((token, warnings))
    }

    /// Gives a token a new secret. The one that it had works for `overlap` more, and any older one
    /// stops at once. Without an overlap it answers a leak, and so ends the ACME accounts too.
    pub async fn roll(
        &self,
        session: &Session,
        name: &str,
        overlap: SignedDuration,
    ) -> Result<(Secrets, Token), Error> {
        let (mut secret, mut acme_key) = Default::default();
        let token = self.revise(session, Operation::RollToken, name, |token, now| {
            match &mut token.method {
                Method::Secret => {}
                Method::Join(_) if overlap.is_positive() => return Err(Error::JoinOverlap),
                Method::Join(join) => {
                    secret = give_join_secret(join, now)?;
                    return Ok(describe(token));
                }
                Method::Oidc(_) => return Err(Error::NoSecret),
            }
            token.old_secret = overlap.is_positive().then(|| (token.hash, now + overlap));
            token.old_acme_key = token.acme_key.clone().filter(|_| overlap.is_positive());
            token.acme_origin = token.old_acme_key.is_some().then(|| token.account_hash());
            // A secret that derives from the seal key must go on doing so, for `admin.token`.
            (secret, token.salt) = match token.salt {
                Some(_) => self.admin.make(name).map(|(secret, made)| (secret, made.salt))?,
                None => (secret_from(SECRET_PREFIX, random()?), None),
            };
            token.hash = sha256(secret.as_bytes());
            acme_key = token.acme_key.is_some().then(|| self.give_acme_key(token)).transpose()?;
            Ok(format!("overlap {}", format_duration(overlap)))
        });
        let token = token.await?;
        Ok((Secrets { bearer: secret, acme_key }, token))
    }

    /// The key that binds ACME accounts under this key id, and the hash that they are to hold.
    pub async fn binding(
        &self,
        id: TokenId,
    ) -> Result<Option<(Zeroizing<Vec<u8>>, [u8; 32])>, Error> {
        let find = || {
            let index = self.cache.tokens();
            let now = self.clock.now();
            index.tokens.live.iter().find_map(|token| {
                let key = token.binding_key(id, now)?.open(&self.admin.seal).ok()?;
                Some((key, token.account_hash()))
            })
        };
        if find().is_none() && self.admin.store.is_shared() {
            // Another replica may have made it a moment ago.
            self.cache.refresh().await?;
        }
        Ok(find())
    }

    async fn check_child(&self, token: &Token) -> Result<(), Error> {
        let is_child = token.role == Role::Subordinate;
        if is_child && self.settings.has_parent {
            return Err(FamilyError::Grandchildren.into());
        }
        if is_child && !self.cache.state().authorities.active().has_room_for(1) {
            return Err(ChangeError::NoRoomForChildren.into());
        }
        self.settings.policy.check_child(token, &self.cache.tokens().tokens.live)?;
        if is_child { self.roster.check_former_domains(token).await } else { Ok(()) }
    }

    async fn has_certificates(&self, name: &str) -> Result<bool, Error> {
        let query =
            CertificateQuery { requester: Some(name.into()), limit: 1, ..Default::default() };
        let page = self.admin.store.certificates(&query).await?;
        Ok(!page.items.is_empty() || page.next.is_some())
    }

    fn give_acme_key(&self, token: &mut Token) -> Result<Zeroizing<[u8; 32]>, Error> {
        let key = Zeroizing::new(random()?);
        token.acme_key = Some(BindingKey::seal(&*key, &self.admin.seal)?);
        Ok(key)
    }

    /// What is likely to surprise whoever has just made or changed it.
    pub fn warnings(&self, token: &Token) -> Vec<String> {
        let state = self.cache.state();
        let refusals = token.rights.names.iter().filter_map(|pattern| {
            let name = pattern.example();
            let is_reserved =
                self.settings.policy.reserves(&name) && token.role != Role::Subordinate;
            match pattern.allows_only_one() && is_reserved {
                true => Some(Refusal::EndpointName(name).to_string()),
                false => Some(state.authorities.active().objection(&[name], false)?.to_string()),
            }
        });
        let has = |kind| !token.allowed(kind).is_empty();
        let useless =
            (!has(PatternKind::Name) && has(PatternKind::Subject) && !token.rights.client_auth)
                .then(|| "without --allow-client-auth, its subjects are of no use".into());
        let is_lasting_admin = |it: &Token| it.role == Role::Admin && it.expires_at.is_none();
        let others_last = || self.cache.tokens().tokens.live.iter().any(is_lasting_admin);
        let lockout = (token.role == Role::Admin && !others_last() && !self.settings.clustered).then(|| {
            "every admin token now has an end. After the last, only `service-ca token reset-admin` \
             lets an admin in"
                .into()
        });
        refusals
            .map(|cause| format!("this token will be refused a name: {cause}"))
            .chain(lockout)
            .chain(token.rights.warnings())
            .chain(useless)
            .chain(token_warnings(token, &self.settings))
            .collect()
    }

    /// `edit` gives the reason for the audit trail.
    async fn revise(
        &self,
        session: &Session,
        operation: Operation,
        name: &str,
        mut edit: impl FnMut(&mut Token, Timestamp) -> Result<String, Error>,
    ) -> Result<Token, Error> {
        let work = async {
            for _ in 0..ATTEMPTS {
                self.cache.refresh().await?;
                let now = self.clock.now();
                let stored = self.cache.tokens().named(name).cloned();
                let stored = stored.ok_or(StoreError::NoSuchToken)?;
                let mut token = Token { revision: stored.revision + 1, ..stored.clone() };
                let reason = edit(&mut token, now)?;
                if operation == Operation::UpdateToken {
                    self.check_child(&token).await?;
                }
                let events = vec![event(now, session.caller(), operation.action(), name, reason)];
                let action = Action::ReviseToken { token: token.clone(), replaces: stored.id() };
                match self.cache.commit(Change::new(action, events)).await {
                    Err(StoreError::Stale) => {}
                    outcome => return Ok(outcome.map(|()| token)?),
                }
            }
            Err(StoreError::Stale.into())
        };
        self.admission.run(session, operation.on(subject(name)), work).await
    }

    pub async fn list(&self, session: &Session) -> Result<Vec<Token>, Error> {
        self.admission.allow(session, Operation::Read).await?;
        Ok(self.cache.tokens().tokens.live.clone())
    }

    pub async fn delete(&self, session: &Session, name: &str) -> Result<(), Error> {
        let work = async {
            let now = self.clock.now();
            let action = Operation::DeleteToken.action();
            let events = vec![event(now, session.caller(), action, name, "requested")];
            // In a cluster RBAC is another way in, so there the last admin token may go.
            let keep_admin_at = (!self.settings.clustered).then_some(now);
            let action = Action::DeleteToken { name: name.to_owned(), keep_admin_at };
            Ok(self.cache.commit(Change::new(action, events)).await?)
        };
        self.admission.run(session, Operation::DeleteToken.on(subject(name)), work).await
    }
}

/// What is shown only once.
pub struct Secrets {
    pub bearer: Zeroizing<String>,
    pub acme_key: Option<Zeroizing<[u8; 32]>>,
}

fn give_join_secret(join: &mut Join, now: Timestamp) -> Result<Zeroizing<String>, Error> {
    let secret = secret_from(JOIN_SECRET_PREFIX, random()?);
    join.secret_hash = sha256(secret.as_bytes());
    join.since = now;
    Ok(secret)
}

/// A secret is easily pasted for a name, and must not be audited.
fn subject(name: &str) -> &str {
    if name.starts_with(SECRET_PREFIX) { "" } else { name }
}
