//! This process's copy of the store's control record. It changes only after the store has.

use std::{collections::HashMap, sync::Arc, time::Instant};

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use super::{Ca, Error};
use crate::{
    pki::Bundle,
    policy::Token,
    rotation::Authorities,
    store::{Action, AuditEvent, Change, Control, StoreError},
};

/// Each lost compare-and-swap means that another change won, and those are rare.
pub(super) const ATTEMPTS: usize = 8;

#[derive(Clone)]
pub struct State {
    pub authorities: Authorities,
    pub bundle: Bundle,
    pub authorities_version: u64,
    /// Rises with each revocation.
    pub revocations: u64,
    pub tokens: Vec<Token>,
    /// Whether a final backup has stopped all writes.
    pub frozen: bool,
    /// Why nothing is issued or published: the cluster holds a CA that this store does not.
    pub halted: Option<String>,
    version: u64,
    by_hash: HashMap<[u8; 32], usize>,
}

impl State {
    fn new(control: Control) -> Result<Self, Error> {
        let Control { version, authorities, authorities_version, tokens, revocations, frozen } =
            control;
        if !authorities.is_sound() {
            return Err(Error::Internal("the store is damaged: it has no active authority".into()));
        }
        Ok(Self {
            bundle: authorities.bundle(),
            by_hash: tokens.iter().map(|token| token.hash).zip(0..).collect(),
            authorities,
            authorities_version,
            revocations,
            tokens,
            frozen,
            halted: None,
            version,
        })
    }

    pub(super) fn token(&self, hash: &[u8; 32]) -> Option<&Token> {
        self.tokens.get(*self.by_hash.get(hash)?)
    }
}

pub(super) struct Mirror {
    state: watch::Sender<Arc<State>>,
    /// When the latest reading of the store began.
    read_at: Mutex<Instant>,
    /// How that reading failed.
    failure: watch::Sender<Option<Error>>,
    can_issue: watch::Sender<bool>,
}

impl Mirror {
    pub fn new(control: Control) -> Result<Self, Error> {
        Ok(Self {
            can_issue: watch::Sender::new(!control.frozen),
            state: watch::Sender::new(Arc::new(State::new(control)?)),
            read_at: Mutex::new(Instant::now()),
            failure: watch::Sender::default(),
        })
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.borrow().clone()
    }

    /// Sets or lifts the halt, and says whether that is a change.
    pub fn halt(&self, why: Option<String>) -> bool {
        let changed = self.state.send_if_modified(|state| {
            let changed = state.halted != why;
            if changed {
                Arc::make_mut(state).halted = why;
            }
            changed
        });
        self.reassess();
        changed
    }

    fn reassess(&self) {
        self.can_issue.send_if_modified(|could| {
            let state = self.state.borrow();
            let can = !state.frozen && state.halted.is_none() && self.failure.borrow().is_none();
            std::mem::replace(could, can) != can
        });
    }

    /// Has everyone who sleeps until some instant look at the clock again.
    pub fn wake_watchers(&self) {
        self.state.send_modify(|_| ());
    }
}

impl Ca {
    pub fn state(&self) -> Arc<State> {
        self.0.mirror.state.borrow().clone()
    }

    /// Signals each change of the state, and each jump of the clock.
    pub fn watch(&self) -> watch::Receiver<Arc<State>> {
        self.0.mirror.state.subscribe()
    }

    pub fn can_issue(&self) -> watch::Receiver<bool> {
        self.0.mirror.can_issue.subscribe()
    }

    /// Rereads the store. Callers that arrive together share one reading.
    pub async fn refresh(&self) -> Result<(), Error> {
        let (mirror, asked_at) = (&self.0.mirror, Instant::now());
        let mut read_at = mirror.read_at.lock().await;
        if *read_at <= asked_at {
            let began = Instant::now();
            let failure = self.reread().await.err();
            *read_at = began;
            if mirror.failure.send_replace(failure.clone()) != failure {
                match &failure {
                    Some(error) => tracing::error!(%error, "the store has failed"),
                    None => tracing::info!("the store works again"),
                }
            }
            mirror.reassess();
        }
        mirror.failure().map_or(Ok(()), Err)
    }

    async fn reread(&self) -> Result<(), Error> {
        let known = self.state().version;
        if self.0.store.control_version().await? == known {
            return Ok(());
        }
        let control = self.0.store.control().await?.filter(|control| control.version >= known);
        let control = control.ok_or_else(|| {
            Error::Unavailable("the store has gone back to an earlier state: restart".into())
        })?;
        let next = State::new(control)?;
        self.0.mirror.state.send_modify(|state| {
            *state = Arc::new(State { halted: state.halted.clone(), ..next });
        });
        Ok(())
    }

    /// Commits a change of the control record, and takes it up.
    pub(super) async fn commit(&self, change: Change) -> Result<(), StoreError> {
        let outcome = self.record(change).await;
        // A failure shows in the health, and the driver tries again.
        let _ = self.refresh().await;
        outcome
    }

    /// Changes the authorities by compare-and-swap. `edit` pushes an event for all that it does:
    /// with none, or in a dry run, nothing is written.
    pub(super) async fn amend(
        &self,
        dry_run: bool,
        edit: impl Fn(&Authorities, &mut Vec<AuditEvent>, Timestamp) -> Result<Authorities, Error>,
    ) -> Result<Amended, Error> {
        self.refresh().await?;
        for _ in 0..ATTEMPTS {
            let (before, mut events) = (self.state(), Vec::new());
            let after = edit(&before.authorities, &mut events, Timestamp::now())?;
            if dry_run || events.is_empty() {
                return Ok(Amended { before, after });
            }
            let expected_version = before.authorities_version;
            let action = Action::SetAuthorities { authorities: after.clone(), expected_version };
            match self.commit(Change { action, events, despite_freeze: false }).await {
                Ok(()) => return Ok(Amended { before, after }),
                Err(StoreError::Stale) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(StoreError::Stale.into())
    }
}

pub(super) struct Amended {
    pub before: Arc<State>,
    pub after: Authorities,
}
