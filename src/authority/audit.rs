//! The audit trail.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::{Ca, Error, Session, lock, quota::is_near_reserve};
use crate::{
    pki::Name,
    policy::{Caller, Role},
    store::{Action, AuditEvent, AuditQuery, Change, Page, StoreError},
};

/// A reason may quote a caller's text, which must not decide how large an event is.
const MAX_REASON_BYTES: usize = 1024;

impl Ca {
    pub async fn audit_events(
        &self,
        session: &Session,
        query: AuditQuery,
    ) -> Result<Page<AuditEvent>, Error> {
        self.require(session, Role::Auditor, "read").await?;
        let limit = super::records::page_size(query.limit);
        Ok(self.0.store.audit(&AuditQuery { limit, ..query }).await?)
    }

    /// Audits a request that could not be parsed.
    pub async fn refuse(&self, session: &Session, action: &str, names: &[Name], reason: String) {
        self.failed(
            event(&session.caller, action, "", &reason).about(names),
            &Error::invalid("request", &reason),
        )
        .await;
    }

    /// Counts a failed use case, and audits it if it was refused.
    pub(super) async fn audited<T>(
        &self,
        session: &Session,
        action: &str,
        subject: impl Display,
        outcome: Result<T, Error>,
    ) -> Result<T, Error> {
        if let Err(error) = &outcome {
            self.failed(event(&session.caller, action, subject, error), error).await;
        }
        outcome
    }

    pub(super) async fn failed(&self, event: AuditEvent, error: &Error) {
        self.0.counters.refused(error);
        if !error.is_refusal() {
            return;
        }
        let has_room = !self.0.store.disk().is_some_and(is_near_reserve);
        let first = lock(&self.0.refusals).add(event.refusal(), has_room, Instant::now());
        if let Some(event) = first {
            self.note(event).await;
        }
    }

    /// Writes each count of repeated refusals when it is due.
    pub(super) async fn count_refusals(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let due = lock(&self.0.refusals).due(Instant::now());
            stream::iter(due).for_each_concurrent(64, |event| self.note(event)).await;
        }
    }

    /// Writes the counts that are not due yet, before the process ends.
    pub async fn flush_audit(&self) {
        let pending = lock(&self.0.refusals).drain();
        stream::iter(pending).for_each_concurrent(64, |event| self.note(event)).await;
    }

    /// Records an event whose use case stands or falls without it. The log takes it if the store
    /// cannot.
    pub(super) async fn note(&self, event: AuditEvent) {
        // A frozen store can still be asked for its keys, and can be put back into use.
        let change =
            Change { action: Action::None, events: vec![event.clone()], despite_freeze: true };
        if let Err(error) = self.record(change).await {
            let AuditEvent { actor, action, reason, .. } = event;
            tracing::warn!(actor, action, reason, %error, "an audit event was not stored");
        }
    }

    /// The one way to the store's writer. What is not routine also goes to the log.
    pub(super) async fn record(&self, change: Change) -> Result<(), StoreError> {
        let routine = matches!(change.action, Action::Issue { .. } | Action::None);
        let notable = if routine { Vec::new() } else { change.events.clone() };
        self.0
            .store
            .commit(change)
            .await
            .inspect_err(|error| self.0.counters.count_store(error))?;
        for AuditEvent { actor, action, subject, reason, .. } in notable {
            tracing::info!(actor, subject, reason, "{action}");
        }
        Ok(())
    }
}

pub(super) fn event(
    actor: &Caller,
    action: &str,
    subject: impl Display,
    reason: impl Display,
) -> AuditEvent {
    AuditEvent {
        time: Timestamp::now(),
        actor: actor.name.clone(),
        action: action.to_owned(),
        refused: false,
        subject: bounded(subject),
        names: Vec::new(),
        reason: bounded(reason),
        peer: actor.peer.map(|peer| peer.to_string()).unwrap_or_default(),
        count: 1,
    }
}

/// The actor of what the CA does by itself or by a flag.
pub(super) fn system(part: &str) -> Caller {
    Caller::new(format!("system:{part}"), Role::Admin, None)
}

fn bounded(text: impl Display) -> String {
    let mut text = text.to_string();
    text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
    text
}

pub(super) trait EventExt {
    fn refusal(self) -> Self;
    fn about(self, names: &[Name]) -> Self;
}

impl EventExt for AuditEvent {
    fn refusal(self) -> Self {
        Self { refused: true, ..self }
    }

    fn about(self, names: &[Name]) -> Self {
        Self { names: names.iter().take(crate::pki::Names::MAX).cloned().collect(), ..self }
    }
}
