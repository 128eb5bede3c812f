//! Group commit: changes that arrive together share one sync of the disk.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{
    mpsc::{self, error::TrySendError},
    oneshot,
};

use super::{
    Change, Result, StoreError,
    backend::Backend,
    group::{Group, Linked},
    health::WriteHealth,
};
use crate::pki::SealKey;

/// Under a second of work at full speed. A longer queue would only add to everyone's wait.
pub const CAPACITY: usize = 4096;
const MAX_GROUP: usize = 512;
/// A commit costs about as much CPU time as ten calls, so a busy core gathers a hundred or so.
const MAX_LINGER: Duration = Duration::from_millis(20);

type Waiting = (Linked, oneshot::Sender<Result<()>>);

#[derive(Clone)]
pub struct Queue(mpsc::Sender<Waiting>);

impl Queue {
    /// Starts the one writer, which ends with the last clone of the queue.
    pub fn start(backend: Arc<dyn Backend>, seal: SealKey, health: WriteHealth) -> Self {
        let (sender, mut receiver) = mpsc::channel(CAPACITY);
        tokio::spawn(async move {
            while let Some(waiting) = gather(&mut receiver).await {
                let (changes, replies): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
                let outcomes = async { backend.commit(Group::new(changes, seal.clone())?).await };
                let outcomes = outcomes
                    .await
                    .inspect(|_| health.note_success())
                    .inspect_err(|error| health.note_failure(error))
                    .unwrap_or_else(|error| vec![Err(error); replies.len()]);
                for (reply, outcome) in replies.into_iter().zip(outcomes) {
                    // A caller that gave up needs no answer.
                    let _ = reply.send(outcome);
                }
            }
        });
        Self(sender)
    }

    /// Returns if the writer has died.
    pub async fn stopped(&self) {
        self.0.closed().await;
    }

    pub async fn commit(&self, change: Change) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.0.try_send((Linked::new(change), reply)).map_err(|error| match error {
            TrySendError::Full(_) => StoreError::Overloaded,
            TrySendError::Closed(_) => StoreError::closed(),
        })?;
        outcome.await.map_err(|_| StoreError::closed())?
    }
}

/// Waits for a change, then lingers for as long as letting the other tasks run brings more.
///
/// No timer is involved: on an idle runtime a yield returns at once, so a lone call is not delayed.
async fn gather(receiver: &mut mpsc::Receiver<Waiting>) -> Option<Vec<Waiting>> {
    let mut group = vec![receiver.recv().await?];
    let started = Instant::now();
    loop {
        tokio::task::yield_now().await;
        let before = group.len();
        group.extend(std::iter::from_fn(|| receiver.try_recv().ok()).take(MAX_GROUP - before));
        if group.len() == before || group.len() == MAX_GROUP || started.elapsed() >= MAX_LINGER {
            return Some(group);
        }
    }
}
