//! The rules of writing, the same for every backend: which changes of a group hold.

use std::collections::{BTreeMap, HashSet};

use super::{
    Action, Change, Result, Revocation, StoreError,
    backend::{Entries, EventKey},
    format::{self, Head},
};
use crate::{
    pki::{self, KeyId, SealKey, Serial},
    policy::Token,
    rotation::Authorities,
};

/// Changes that are committed together, and decided in order.
pub struct Group {
    changes: Vec<Change>,
    seal: SealKey,
    /// Random, then counted up: replicas' events do not collide, and a change's keep their order.
    distinction: u64,
}

/// What a backend looks up for [`Group::decide`], and holds still until it has written.
pub struct Facts {
    pub head: Head,
    /// Needed only if the group changes the control record.
    pub tokens: Vec<format::Token>,
    /// Those of [`Group::serials`] that are recorded.
    pub recorded: HashSet<Serial>,
    /// Those of [`Group::revocations`] that are revoked already.
    pub revoked: HashSet<Serial>,
    /// Those of [`Group::keys`] that are blocked.
    pub blocked: HashSet<KeyId>,
}

#[derive(Default)]
pub struct Writes {
    pub head: Option<Head>,
    /// Sealed.
    pub authorities: Option<Vec<u8>>,
    pub tokens: Option<Vec<format::Token>>,
    /// Of records that were there before.
    pub revocations: BTreeMap<Serial, Revocation>,
    /// None of them is there yet.
    pub entries: Entries,
}

impl From<format::Control> for Writes {
    fn from(format::Control { head, authorities, tokens }: format::Control) -> Self {
        let (head, authorities, tokens) = (Some(head), Some(authorities), Some(tokens));
        Self { head, authorities, tokens, ..Self::default() }
    }
}

impl Group {
    pub fn new(changes: Vec<Change>, seal: SealKey) -> Result<Self> {
        Ok(Self { changes, seal, distinction: u64::from_be_bytes(pki::random()?) >> 1 })
    }

    /// If not, other replicas may commit at the same time.
    pub fn changes_control(&self) -> bool {
        self.actions().any(|action| !matches!(action, Action::None | Action::Issue { .. }))
    }

    pub fn serials(&self) -> impl Iterator<Item = Serial> {
        self.actions().filter_map(|action| match action {
            Action::Issue { record, .. } => Some(record.serial),
            Action::Revoke { serial, .. } => Some(*serial),
            _ => None,
        })
    }

    pub fn revocations(&self) -> impl Iterator<Item = Serial> {
        self.actions().filter_map(|action| match action {
            Action::Revoke { serial, .. } => Some(*serial),
            _ => None,
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyId> {
        self.actions().filter_map(|action| match action {
            Action::Issue { record, .. } => Some(record.certificate.public_key().id()),
            Action::Revoke { block_key, .. } => *block_key,
            _ => None,
        })
    }

    /// What to write, and each change's outcome once that is done.
    pub fn decide(self, facts: Facts) -> (Writes, Vec<Result<()>>) {
        let Self { changes, seal, mut distinction } = self;
        let mut draft = Draft { facts, seal, issued: HashSet::new(), writes: Writes::default() };
        let outcomes = changes.into_iter().map(|change| {
            if draft.facts.head.frozen && !change.despite_freeze {
                return Err(StoreError::Frozen);
            }
            draft.apply(change.action)?;
            for event in change.events {
                distinction += 1;
                draft.writes.entries.events.push((EventKey::new(event.time, distinction), event));
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        (draft.writes, outcomes)
    }

    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.changes.iter().map(|change| &change.action)
    }
}

/// The facts as the changes so far have left them. A refused action leaves no mark.
struct Draft {
    facts: Facts,
    seal: SealKey,
    issued: HashSet<Serial>,
    writes: Writes,
}

impl Draft {
    fn apply(&mut self, action: Action) -> Result<()> {
        match action {
            Action::None => return Ok(()),
            Action::Found { authorities, token } => {
                self.set_authorities(&authorities, 0)?;
                self.put_token(&token);
            }
            _ if self.facts.head.is_empty() => return Err(StoreError::Stale),
            Action::Issue { record, authorities_version } => {
                self.expect_authorities(authorities_version)?;
                if self.facts.blocked.contains(&record.certificate.public_key().id()) {
                    return Err(StoreError::BlockedKey);
                }
                if self.facts.recorded.contains(&record.serial)
                    || !self.issued.insert(record.serial)
                {
                    return Err(StoreError::SerialTaken);
                }
                self.writes.entries.records.push(record);
                return Ok(());
            }
            Action::Revoke { serial, is_first, revocation, block_key } => {
                if !self.facts.recorded.contains(&serial) {
                    return Err(StoreError::NoSuchCertificate);
                }
                if !self.facts.revoked.insert(serial) && is_first {
                    return Err(StoreError::Stale);
                }
                let newly_blocked = block_key.filter(|key| self.facts.blocked.insert(*key));
                self.writes.entries.blocked_keys.extend(newly_blocked);
                self.writes.revocations.insert(serial, revocation);
                self.facts.head.revocations += 1;
            }
            Action::SetAuthorities { authorities, expected_version } => {
                self.set_authorities(&authorities, expected_version)?;
            }
            Action::AddToken(token) if self.find_token(&token.name).is_ok() => {
                return Err(StoreError::TokenExists);
            }
            Action::AddToken(token) | Action::PutToken(token) => self.put_token(&token),
            Action::DeleteToken(name) => {
                let index = self.find_token(&name).map_err(|_| StoreError::NoSuchToken)?;
                self.tokens_mut().remove(index);
            }
            Action::Freeze(frozen) => self.facts.head.frozen = frozen,
        }
        self.facts.head.version += 1;
        self.writes.head = Some(self.facts.head);
        Ok(())
    }

    fn expect_authorities(&self, version: u64) -> Result<()> {
        (self.facts.head.authorities_version == version).then_some(()).ok_or(StoreError::Stale)
    }

    fn set_authorities(&mut self, authorities: &Authorities, expected_version: u64) -> Result<()> {
        self.expect_authorities(expected_version)?;
        self.writes.authorities = Some(format::Authorities::from(authorities).seal(&self.seal)?);
        self.facts.head.authorities_version += 1;
        Ok(())
    }

    fn put_token(&mut self, token: &Token) {
        match self.find_token(&token.name) {
            Ok(index) => self.tokens_mut()[index] = token.into(),
            Err(index) => self.tokens_mut().insert(index, token.into()),
        }
    }

    /// Where the token is, or else where it belongs.
    fn find_token(&self, name: &str) -> Result<usize, usize> {
        let tokens = self.writes.tokens.as_ref().unwrap_or(&self.facts.tokens);
        tokens.binary_search_by(|token| token.name.as_str().cmp(name))
    }

    fn tokens_mut(&mut self) -> &mut Vec<format::Token> {
        self.writes.tokens.get_or_insert_with(|| std::mem::take(&mut self.facts.tokens))
    }
}
