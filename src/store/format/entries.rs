//! Stored records, revocations, audit events and tokens.

use std::{fmt::Display, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Hex, Instant, scalars::Der, stored_enum};
use crate::{
    pki::{self, AuthorityId, Certificate, Serial},
    policy,
    store::{self, AuditEvent, Result, StoreError},
};

/// Never changes once written, which is why its revocation is kept apart.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub(super) serial: Hex<18>,
    pub(super) certificate: Der,
    pub(super) authority: Hex<8>,
    pub(super) requester: String,
    pub(super) issued_at: Instant,
    pub(super) generation: u64,
}

impl From<&store::Record> for Record {
    fn from(record: &store::Record) -> Self {
        Self {
            serial: Hex(record.serial.0),
            certificate: Der(record.certificate.der().to_vec()),
            authority: Hex(record.authority.0),
            requester: record.requester.clone(),
            issued_at: Instant(record.issued_at),
            generation: record.generation,
        }
    }
}

impl Record {
    pub fn with(self, revocation: Option<Revocation>) -> Result<store::Record> {
        Ok(store::Record {
            serial: Serial(self.serial.0),
            certificate: Certificate::from_der(self.certificate.0).map_err(StoreError::damaged)?,
            authority: AuthorityId(self.authority.0),
            requester: self.requester,
            issued_at: self.issued_at.0,
            generation: self.generation,
            revocation: revocation.map(Into::into),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Revocation {
    pub(super) at: Instant,
    pub(super) reason: Reason,
    pub(super) by: String,
}

stored_enum!(Reason for pki::RevocationReason {
    Unspecified, KeyCompromise, AffiliationChanged, Superseded, CessationOfOperation,
    PrivilegeWithdrawn,
});

impl From<&store::Revocation> for Revocation {
    fn from(revocation: &store::Revocation) -> Self {
        let store::Revocation { at, reason, by } = revocation.clone();
        Self { at: Instant(at), reason: reason.into(), by }
    }
}

impl From<Revocation> for store::Revocation {
    fn from(Revocation { at, reason, by }: Revocation) -> Self {
        Self { at: at.0, reason: reason.into(), by }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub(super) time: Instant,
    pub(super) actor: String,
    pub(super) action: String,
    pub(super) refused: bool,
    pub(super) subject: String,
    pub(super) names: Vec<String>,
    pub(super) reason: String,
    pub(super) peer: String,
}

impl From<AuditEvent> for Event {
    fn from(event: AuditEvent) -> Self {
        let AuditEvent { time, actor, action, refused, subject, names, reason, peer } = event;
        let (time, names) = (Instant(time), to_texts(&names));
        Self { time, actor, action, refused, subject, names, reason, peer }
    }
}

impl TryFrom<Event> for AuditEvent {
    type Error = StoreError;

    fn try_from(event: Event) -> Result<Self> {
        let Event { time, actor, action, refused, subject, names, reason, peer } = event;
        let (time, names) = (time.0, from_texts(&names)?);
        Ok(Self { time, actor, action, refused, subject, names, reason, peer })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub(super) hash: Hex<32>,
    pub(super) role: Role,
    pub(super) allowed: Vec<String>,
    pub(super) allow_client_auth: bool,
    pub(super) created_at: Instant,
    pub(super) expires_at: Option<Instant>,
    pub(super) salt: Option<Hex<16>>,
}

stored_enum!(Role for policy::Role { Requester, Auditor, Admin });

impl From<&policy::Token> for Token {
    fn from(token: &policy::Token) -> Self {
        Self {
            name: token.name.clone(),
            hash: Hex(token.hash),
            role: token.role.into(),
            allowed: to_texts(&token.allowed),
            allow_client_auth: token.allow_client_auth,
            created_at: Instant(token.created_at),
            expires_at: token.expires_at.map(Instant),
            salt: token.salt.map(Hex),
        }
    }
}

impl TryFrom<Token> for policy::Token {
    type Error = StoreError;

    fn try_from(token: Token) -> Result<Self> {
        Ok(Self {
            name: token.name,
            hash: token.hash.0,
            role: token.role.into(),
            allowed: from_texts(&token.allowed)?,
            allow_client_auth: token.allow_client_auth,
            created_at: token.created_at.0,
            expires_at: token.expires_at.map(|time| time.0),
            salt: token.salt.map(|salt| salt.0),
        })
    }
}

fn to_texts(values: &[impl Display]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

fn from_texts<T: FromStr<Err: Display>>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| text.parse().map_err(StoreError::damaged)).collect()
}
