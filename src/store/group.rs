//! The rules of writing, the same for every backend: which changes of a group hold.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    AccountKeyChange, Action, Change, Control, DocumentWrite, Head, MAX_TOKENS, Record, Result,
    Revocation, Roots, StoreError, Tokens,
    entries::{Entries, EventKey},
    format::{self, Link, TokenLog},
    trail::links::{Coverage, to_unsealed, unplaced_link},
};
use crate::{
    keys::KeyHandle,
    pki::{self, KeyId, SealKey, Serial},
    policy::{AccountKeys, Token},
};

/// Changes that are committed together, and decided in order.
pub struct Group {
    changes: Vec<Linked>,
    seal: SealKey,
    /// Random, then counted up: replicas' events do not collide, and a change's keep their order.
    distinction: u64,
}

/// A change with the links of its events. Its caller hashes them, to spare the one writer.
pub struct Linked {
    change: Change,
    links: Vec<Link>,
}

impl Linked {
    pub fn new(change: Change) -> Self {
        let coverage = Coverage::of(&change.action);
        let links = change.events.iter().map(|it| unplaced_link(it, coverage.as_ref())).collect();
        Self { change, links }
    }
}

/// What a backend looks up for [`Group::decide`], and holds still until it has written.
pub struct Facts {
    pub head: Head,
    /// Needed only if the group changes the control record.
    pub tokens: TokenLog,
    /// Those of [`Group::serials`] that are recorded.
    pub recorded: HashSet<Serial>,
    /// Those of [`Group::revocations`] that are revoked already.
    pub revoked: HashSet<Serial>,
    /// Those of [`Group::keys`] that are blocked.
    pub blocked: HashSet<KeyId>,
    /// The revisions of those of [`Group::documents`] that are there.
    pub revisions: HashMap<String, u64>,
    /// Whether the store lacks something that this replica has seen in it.
    pub went_back: bool,
}

#[derive(Default)]
pub struct Writes {
    pub head: Option<Head>,
    /// Sealed.
    pub authorities: Option<Vec<u8>>,
    /// Its list is new if it was settled after the version that was found.
    pub tokens: Option<TokenLog>,
    /// Of records that were there before.
    pub revocations: BTreeMap<Serial, Revocation>,
    /// Deleted before `entries` are added.
    pub deleted_documents: Vec<String>,
    /// Only documents may be there already, and are replaced.
    pub entries: Entries,
}

impl From<format::Control> for Writes {
    fn from(format::Control { head, authorities, tokens }: format::Control) -> Self {
        let tokens = Some(TokenLog::new(tokens.whole(), head.version));
        let head = Some(head);
        let authorities = Some(authorities);
        Self { head, authorities, tokens, ..Self::default() }
    }
}

impl Group {
    pub fn new(changes: Vec<Linked>, seal: SealKey) -> Result<Self> {
        Ok(Self { changes, seal, distinction: u64::from_be_bytes(pki::random()?) >> 1 })
    }

    /// If not, other replicas may commit at the same time.
    pub fn changes_control(&self) -> bool {
        self.actions().any(|action| !matches!(action, Action::None | Action::Issue { .. }))
    }

    pub fn serials(&self) -> impl Iterator<Item = Serial> {
        self.actions().filter_map(|action| match action {
            Action::Issue { record, .. } | Action::Recover(record) => Some(record.serial),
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

    pub fn documents(&self) -> impl Iterator<Item = &String> {
        self.changes.iter().flat_map(|it| &it.change.documents).map(|write| write.expects().0)
    }

    /// What to write, and each change's outcome once that is done.
    pub fn decide(self, facts: Facts) -> Result<(Writes, Vec<Result<()>>)> {
        let Self { changes, seal, mut distinction } = self;
        let mut draft = Draft { facts, seal, issued: HashSet::new(), writes: Writes::default() };
        let mut links = Vec::new();
        let outcomes = changes.into_iter().map(|Linked { change, links: own }| {
            if draft.facts.went_back && !matches!(change.action, Action::Repair { .. }) {
                return Err(StoreError::WentBack);
            }
            if draft.facts.head.frozen && !change.despite_freeze {
                return Err(StoreError::Frozen);
            }
            if !change.documents.iter().all(|write| draft.allows(write)) {
                return Err(StoreError::Conflict);
            }
            draft.apply(change.action)?;
            change.documents.into_iter().for_each(|write| draft.write(write));
            for (event, link) in change.events.into_iter().zip(own) {
                distinction += 1;
                let key = EventKey::new(event.time, distinction);
                links.push(Link { key: key.0, ..link });
                draft.writes.entries.events.push((key, event));
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        if let Some(tokens) = &mut draft.writes.tokens {
            tokens.settle_if_long(draft.facts.head.version);
        }
        if !links.is_empty() {
            draft.writes.entries.unsealed = Some(to_unsealed(&links, &draft.seal)?);
        }
        Ok((draft.writes, outcomes))
    }

    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.changes.iter().map(|it| &it.change.action)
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
            Action::Found { roots, token } => {
                self.set_roots(&roots, 0)?;
                self.replace_tokens(Tokens { live: vec![*token], deleted: Vec::new() });
            }
            Action::Repair { control, expected_version } => {
                self.repair(control, expected_version)?
            }
            _ if self.facts.head.is_empty() => return Err(StoreError::Stale),
            Action::Issue { record, authorities_version } => {
                self.expect_authorities(authorities_version)?;
                if self.facts.blocked.contains(&record.certificate.public_key().id()) {
                    return Err(StoreError::BlockedKey);
                }
                return self.add_record(record).then_some(()).ok_or(StoreError::SerialTaken);
            }
            Action::Recover(record) => {
                self.add_record(record);
                return Ok(());
            }
            Action::Revoke { serial, is_first, revocation, block_key, .. } => {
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
            Action::SetRoots { roots, expected_version } => {
                self.set_roots(&roots, expected_version)?;
            }
            Action::AddToken(token) if self.token(&token.name).is_ok() => {
                return Err(StoreError::TokenExists);
            }
            Action::AddToken(_) if self.tokens().count() >= MAX_TOKENS => {
                return Err(StoreError::TooManyTokens);
            }
            Action::AddToken(token) | Action::PutToken(token) => self.put_token(&token),
            Action::ReviseToken { mut token, replaces } => {
                let stored = self.token(&token.name)?;
                if (stored.id(), stored.revision + 1) != (replaces, token.revision) {
                    return Err(StoreError::Stale);
                }
                let account_keys = AccountKeys(stored.account_keys.clone());
                token.account_keys = account_keys.still_bound_to(&token);
                self.put_token(&token);
            }
            Action::ChangeAccountKey { token, change } => {
                self.change_account_key(&token, change)?
            }
            Action::DeleteToken { name, keep_admin_at } => {
                self.token(&name)?;
                let has_other =
                    |now| self.tokens().any(|it| it.is_admin_at(now) && it.name != name);
                if keep_admin_at.is_some_and(|now| !has_other(now)) {
                    return Err(StoreError::LastAdmin);
                }
                self.edit_token(&name, None);
            }
            Action::Compared => self.facts.head.restored = false,
            Action::Freeze(frozen) => self.facts.head.frozen = frozen,
        }
        self.facts.head.version += 1;
        self.writes.head = Some(self.facts.head);
        Ok(())
    }

    /// Says whether its serial was free.
    fn add_record(&mut self, record: Record) -> bool {
        let is_new =
            !self.facts.recorded.contains(&record.serial) && self.issued.insert(record.serial);
        self.writes.entries.records.extend(is_new.then_some(record));
        is_new
    }

    fn allows(&self, write: &DocumentWrite) -> bool {
        let (key, expected) = write.expects();
        self.facts.revisions.get(key).copied().unwrap_or(0) == expected
    }

    fn write(&mut self, write: DocumentWrite) {
        let key = write.expects().0.clone();
        let documents = &mut self.writes.entries.documents;
        documents.retain(|earlier| earlier.head.key != key);
        match write {
            DocumentWrite::Put(document) => {
                self.facts.revisions.insert(key, document.head.revision);
                documents.push(document);
            }
            DocumentWrite::Delete(_) => {
                self.facts.revisions.remove(&key);
                self.writes.deleted_documents.push(key);
            }
        }
    }

    fn expect_authorities(&self, version: u64) -> Result<()> {
        (self.facts.head.authorities_version == version).then_some(()).ok_or(StoreError::Stale)
    }

    fn set_roots(&mut self, roots: &Roots, expected_version: u64) -> Result<()> {
        self.expect_authorities(expected_version)?;
        self.writes.authorities = Some(format::Authorities::from(roots).seal(&self.seal)?);
        roots.keys.iter().for_each(KeyHandle::keep);
        self.facts.head.authorities_version += 1;
        Ok(())
    }

    fn repair(&mut self, control: Control, expected_version: u64) -> Result<()> {
        let head = self.facts.head;
        if head.version != expected_version {
            return Err(StoreError::Stale);
        }
        self.set_roots(&control.roots, head.authorities_version)?;
        self.facts.head = Head {
            version: head.version.max(control.head.version),
            authorities_version: head.authorities_version.max(control.head.authorities_version) + 1,
            revocations: head.revocations.max(control.head.revocations) + 1,
            ..control.head
        };
        self.replace_tokens(control.tokens);
        Ok(())
    }

    /// The list may be in any order, and of two with one name the later stays.
    fn replace_tokens(&mut self, Tokens { live, deleted }: Tokens) {
        let mut sorted = Tokens { live: Vec::new(), deleted };
        for token in live {
            sorted.edit(&token.name.clone(), Some(token));
        }
        self.writes.tokens = Some(TokenLog::new(sorted.into(), self.facts.head.version + 1));
    }

    fn put_token(&mut self, token: &Token) {
        self.edit_token(&token.name, Some(token.into()));
    }

    /// It leaves the token's revision alone, or a busy client could keep an admin from revising it.
    fn change_account_key(&mut self, name: &str, change: AccountKeyChange) -> Result<()> {
        let mut token = self.token(name)?.clone();
        if !AccountKeys(token.account_keys.clone()).allows(&change.account, &change.old) {
            return Err(StoreError::Conflict);
        }
        token.account_keys.insert(change.account, change.new);
        self.edit_token(name, Some(token));
        Ok(())
    }

    fn edit_token(&mut self, name: &str, token: Option<format::Token>) {
        let log = self.writes.tokens.get_or_insert_with(|| self.facts.tokens.clone());
        log.edit(self.facts.head.version + 1, name, token);
    }

    fn token(&self, name: &str) -> Result<&format::Token> {
        self.tokens().get(name).ok_or(StoreError::NoSuchToken)
    }

    fn tokens(&self) -> &TokenLog {
        self.writes.tokens.as_ref().unwrap_or(&self.facts.tokens)
    }
}
