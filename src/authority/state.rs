//! This process's copy of the store's control record. It changes only after the store has.

use std::{collections::HashMap, ops::Deref, sync::Arc, time::Instant};

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use super::{Ca, Error, quota::is_in_reserve};
use crate::{
    pki::Bundle,
    policy::Token,
    rotation::Authorities,
    store::{Action, AuditEvent, Change, Control, StoreError},
};

/// Each lost compare-and-swap means that another change won, and those are rare.
pub(super) const ATTEMPTS: usize = 8;

const NOT_COMPARED: &str = "this store was restored from a backup, and waits for the API server: it \
    signs and changes nothing until it has compared itself with the cluster";

/// The control record, with what follows from it.
#[derive(Clone)]
pub struct State {
    control: Control,
    pub bundle: Bundle,
    /// Why nothing is issued or published: the cluster may hold a CA that this store does not.
    pub halted: Option<String>,
    by_hash: HashMap<[u8; 32], usize>,
}

impl Deref for State {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl State {
    fn new(control: Control) -> Result<Self, Error> {
        if !control.authorities.is_sound() {
            return Err(Error::Internal("the store is damaged: it has no active authority".into()));
        }
        Ok(Self {
            bundle: control.authorities.bundle(),
            by_hash: control.tokens.iter().map(|token| token.hash).zip(0..).collect(),
            control,
            halted: None,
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
    pub fn new(control: Control, clustered: bool) -> Result<Self, Error> {
        let halted = (control.restored && clustered).then(|| NOT_COMPARED.to_owned());
        Ok(Self {
            can_issue: watch::Sender::new(!control.frozen && halted.is_none()),
            state: watch::Sender::new(Arc::new(State { halted, ..State::new(control)? })),
            read_at: Mutex::new(Instant::now()),
            failure: watch::Sender::default(),
        })
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.borrow().clone()
    }

    /// Sets or lifts the halt, and says whether that is a change.
    pub fn halt(&self, why: Option<String>) -> bool {
        self.state.send_if_modified(|state| {
            let changed = state.halted != why;
            if changed {
                Arc::make_mut(state).halted = why;
            }
            changed
        })
    }

    /// Whether the roots may be changed and records written.
    pub fn is_working(&self) -> bool {
        let state = self.state.borrow();
        !state.frozen && state.halted.is_none() && self.failure.borrow().is_none()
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

    pub(super) fn update_health(&self) {
        self.0.mirror.can_issue.send_if_modified(|could| {
            let can = self.0.mirror.is_working() && !self.0.store.disk().is_some_and(is_in_reserve);
            std::mem::replace(could, can) != can
        });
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
            self.update_health();
        }
        mirror.failure().map_or(Ok(()), Err)
    }

    async fn reread(&self) -> Result<(), Error> {
        let control = match self.newer_control().await {
            Err(StoreError::WentBack) => {
                self.repair_from_memory().await?;
                self.newer_control().await?
            }
            outcome => outcome?,
        };
        let Some(control) = control else { return Ok(()) };
        let next = State::new(control)?;
        self.0.mirror.state.send_modify(|state| {
            *state = Arc::new(State { halted: state.halted.clone(), ..next });
        });
        Ok(())
    }

    async fn newer_control(&self) -> Result<Option<Control>, StoreError> {
        let known = self.state().version;
        if self.0.store.control_version().await? == known {
            return Ok(None);
        }
        let control = self.0.store.control().await?.filter(|control| control.version >= known);
        control.map(Some).ok_or(StoreError::WentBack)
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
