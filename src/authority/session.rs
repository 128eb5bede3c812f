//! Who is calling.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use zeroize::Zeroizing;

use super::{Ca, Error, State, audit::event, tokens::SECRET_PREFIX};
use crate::{
    pki::{Name, sha256},
    policy::{Caller, Role, Token},
};

/// How long a stream goes on before its service-account token is reviewed again.
const REVIEW_INTERVAL: SignedDuration = SignedDuration::from_secs(15);

/// An authenticated caller.
#[derive(Clone)]
pub struct Session {
    pub caller: Caller,
    credential: Credential,
}

#[derive(Clone)]
enum Credential {
    /// A part of this process.
    Internal,
    Token {
        hash: [u8; 32],
    },
    Account(Arc<(Account, Zeroizing<String>)>),
}

impl From<Caller> for Session {
    fn from(caller: Caller) -> Self {
        Self { caller, credential: Credential::Internal }
    }
}

impl Ca {
    pub async fn authenticate(
        &self,
        bearer: Option<&str>,
        peer: Option<SocketAddr>,
    ) -> Result<Session, Error> {
        let outcome = self.identify(bearer, peer).await;
        if let Err(error) = &outcome {
            let stranger = Caller::new("system:anonymous".into(), Role::Requester, peer);
            self.failed(event(&stranger, "authenticate", "", error), error).await;
        }
        outcome
    }

    async fn identify(
        &self,
        bearer: Option<&str>,
        peer: Option<SocketAddr>,
    ) -> Result<Session, Error> {
        let bearer = bearer.ok_or_else(|| {
            Error::Unauthenticated(
                "send a token in the header `authorization: Bearer TOKEN`".into(),
            )
        })?;
        if let Some(reviewer) = &self.0.reviewer
            && !bearer.starts_with(SECRET_PREFIX)
        {
            let account = reviewer.review(bearer).await?;
            let mut caller = Caller::new(account.username.clone(), account.role, peer);
            caller.rate = self.settings().account_rate;
            let credential = Credential::Account(Arc::new((account, bearer.to_owned().into())));
            return Ok(Session { caller, credential });
        }
        let hash = sha256(bearer.as_bytes());
        if self.0.store.is_shared() && self.state().token(&hash).is_none() {
            // Another replica may have made it a moment ago.
            self.refresh().await?;
        }
        let caller = Caller::with_token(live_token(&self.state(), &hash)?, peer);
        Ok(Session { caller, credential: Credential::Token { hash } })
    }

    /// A caller can hold a call open, so its credential is checked again when the call acts.
    pub(super) async fn still_valid(&self, session: &Session) -> Result<(), Error> {
        match (&session.credential, &self.0.reviewer) {
            (Credential::Token { hash }, _) => live_token(&self.state(), hash).map(drop),
            (Credential::Account(reviewed), Some(reviewer)) => {
                Ok(reviewer.review(&reviewed.1).await.map(drop)?)
            }
            _ => Ok(()),
        }
    }

    /// Checks that a stream's credential still holds, and says when to check again at the latest.
    pub(super) async fn recheck(&self, session: &mut Session) -> Result<Option<Timestamp>, Error> {
        match &session.credential {
            Credential::Internal => Ok(None),
            Credential::Token { hash } => Ok(live_token(&self.state(), hash)?.expires_at),
            Credential::Account(reviewed) => {
                *session = self.identify(Some(&reviewed.1), session.caller.peer).await?;
                Ok(Some(Timestamp::now() + REVIEW_INTERVAL))
            }
        }
    }

    /// For a service account, the caller with those of `wanted` that the cluster lets it have.
    pub(super) async fn entitled(
        &self,
        session: &Session,
        wanted: &[Name],
    ) -> Result<Option<Caller>, Error> {
        self.still_valid(session).await?;
        match (&session.credential, &self.0.reviewer) {
            (Credential::Account(reviewed), Some(reviewer))
                if session.caller.role != Role::Admin =>
            {
                let allowed = reviewer.allowed_names(&reviewed.0, wanted).await?;
                Ok(Some(session.caller.clone().allowing(&allowed)))
            }
            _ => Ok(None),
        }
    }

    pub(super) async fn require(
        &self,
        session: &Session,
        role: Role,
        action: &str,
    ) -> Result<(), Error> {
        let Caller { name, role: held, .. } = &session.caller;
        let outcome = if *held >= role {
            self.still_valid(session).await
        } else {
            Err(Error::Denied(format!("this needs the role {role}, and {name} has {held}")))
        };
        self.audited(session, action, "", outcome).await
    }
}

fn live_token<'a>(state: &'a State, hash: &[u8; 32]) -> Result<&'a Token, Error> {
    match state.token(hash) {
        None => Err(Error::Unauthenticated("the token is unknown, or was deleted".into())),
        Some(token) if token.has_expired(Timestamp::now()) => {
            Err(Error::Unauthenticated(format!("the token {} has expired", token.name)))
        }
        Some(token) => Ok(token),
    }
}

/// Judges service-account tokens.
#[async_trait]
pub trait Reviewer: Send + Sync {
    async fn review(&self, token: &str) -> Result<Account, ReviewError>;

    /// Those of `wanted` that the account may have.
    async fn allowed_names(
        &self,
        account: &Account,
        wanted: &[Name],
    ) -> Result<Vec<Name>, ReviewError>;

    /// A right that it lacked lately.
    fn problem(&self) -> Option<String>;
}

#[derive(Clone, Debug)]
pub struct Account {
    pub username: String,
    pub role: Role,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReviewError {
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("too many tokens are waiting for review: try again")]
    Overloaded,
}

impl From<ReviewError> for Error {
    fn from(error: ReviewError) -> Self {
        match error {
            ReviewError::Rejected(why) => Self::Unauthenticated(why),
            ReviewError::Unavailable(why) => Self::Unavailable(why),
            ReviewError::Overloaded => Self::Overloaded(error.to_string()),
        }
    }
}
