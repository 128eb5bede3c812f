//! Keeps a child connected to its parent. The bundle's stream tells it when to ask at once.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Code;

use crate::{
    api::WatchBundleRequest,
    ca::{Answer, Ca, Error, FamilyError, FirstIssuer, Follower, Founding, Question},
    client::{
        self, Client, Connection,
        renewal::{PATIENCE, pause, unusable},
        trust::Learnt,
    },
    rotation::AuthorityState,
    wire::family,
};

/// Between two reports, however much there is to tell.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Until the parent has said otherwise.
const FIRST_INTERVAL: Duration = Duration::from_secs(1);

pub struct Uplink(Client);

impl Uplink {
    pub fn new(client: Client) -> Self {
        Self(client.for_parent())
    }

    /// Gets an empty store its first intermediate.
    pub async fn found(&self, issuer: &FirstIssuer, founding: &mut Founding) -> Result<(), Error> {
        let ask_once = async |question| ask(&self.0.connect().await?, question).await;
        let outcome = Follower::first(issuer, founding, async |question| {
            ask_once(question).await.map_err(link_error)
        });
        outcome.await.inspect_err(|_| self.0.prefer_next())
    }

    /// Runs for ever.
    pub async fn run(&self, ca: &Ca) {
        let mut failures = 0;
        loop {
            let answered_at = ca.follower.contact().answered_at;
            if let Err(error) = self.stay_connected(ca).await {
                ca.follower.note(Some(&link_error(error)));
            }
            failures =
                if ca.follower.contact().answered_at == answered_at { failures + 1 } else { 1 };
            self.0.prefer_next();
            sleep(pause(failures, None)).await;
        }
    }

    /// After a leak no new connection could be verified, so this one is given up only if the parent
    /// takes no report on it.
    async fn stay_connected(&self, ca: &Ca) -> Result<(), client::Error> {
        self.recall_roots(ca);
        let connection = &self.0.connect().await?;
        let mut trust = connection.trust();
        let opening = timeout(PATIENCE, trust.watch_bundle(WatchBundleRequest {}));
        let mut bundles = opening.await.map_err(silence)??.into_inner();
        let is_useless = &AtomicBool::new(false);
        let ask = |question: Question| async move {
            let is_report = question.csr.is_none();
            ask(connection, question).await.map_err(|error| {
                let is_busy = matches!(&error, client::Error::Refused(it) if it.code() == Code::ResourceExhausted);
                is_useless.store(is_report && !is_busy, Ordering::Relaxed);
                link_error(error)
            })
        };
        loop {
            // The follower logs a failure, and the status shows it.
            let _ = ca.follower.exchange(ask).await;
            if is_useless.load(Ordering::Relaxed) {
                return Ok(());
            }
            let due = Instant::now() + ca.follower.contact().interval.unwrap_or(FIRST_INTERVAL);
            sleep(SHORTEST_PAUSE).await;
            tokio::select! {
                () = sleep_until(due) => {}
                () = ca.follower.until_news() => {}
                message = bundles.message() => {
                    message?.ok_or(client::Error::Unreachable("it ended the stream".into()))?;
                }
            }
        }
    }

    /// The store has the parent's last bundle, whichever replica or process was told it.
    fn recall_roots(&self, ca: &Ca) {
        let state = ca.cache.state();
        let Some(parent) = &state.authorities.family.parent else { return };
        // The operator can bring back a root that has only retired, as a restored parent may need.
        let leaked = state.authorities.in_state(AuthorityState::Compromised);
        let dropped = leaked.map(|it| &it.certificate).filter(|it| !parent.roots.contains(it));
        self.0.trust().resume(Learnt::kept(parent.roots.clone(), parent.anchor.clone(), dropped));
    }
}

async fn ask(connection: &Connection, question: Question) -> Result<Answer, client::Error> {
    let held = question.held.clone();
    let mut authorities = connection.authorities();
    let call = timeout(PATIENCE, authorities.sync_subordinate(family::request(question)));
    let response = call.await.map_err(silence)??.into_inner();
    family::answer(response, &held, connection.ca_file_hash.clone())
        .map_err(|fault| unusable(fault.message()))
}

fn silence(_: tokio::time::error::Elapsed) -> client::Error {
    client::Error::Unreachable("the parent sent no answer in time".into())
}

fn link_error(error: client::Error) -> Error {
    let advice = match error {
        client::Error::Unverified(_) => {
            ". If its root was replaced while this CA was away, give the new --parent-fingerprint \
             or --parent-ca-file"
        }
        _ => "",
    };
    let text = format!("{error}{advice}");
    match error {
        client::Error::Unverified(_) => FamilyError::CutOff(text),
        client::Error::Refused(status) if status.code() == Code::Unauthenticated => {
            FamilyError::CutOff(text)
        }
        _ => FamilyError::Link(text),
    }
    .into()
}
