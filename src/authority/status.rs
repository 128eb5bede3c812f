//! How the CA is doing, and whether a person is needed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future, stream::BoxStream};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::{Ca, Error, Rotation, Sample, Session, State};
use crate::{
    policy::Role,
    rotation::{AuthorityState, Need, Phase, Publication},
    store::{CertificateQuery, Expiry, Record},
};

const EXPIRY_HORIZON: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The publisher reports every few seconds, and a crashed one is replaced within twenty.
const SILENT_PUBLISHER: SignedDuration = SignedDuration::from_secs(30);
/// The most certificates looked at for each list, soonest to expire first.
const SURVEYED: usize = 2000;
/// Anyone may scrape the metrics, so a survey serves them for this long.
const SURVEY_REUSE: Duration = Duration::from_secs(30);

pub struct Status {
    pub problems: Vec<String>,
    pub state: Arc<State>,
    pub rotation: Option<Rotation>,
    pub publication: Option<Publication>,
    pub expiring: Sample,
    pub old_root: Sample,
    pub store: &'static str,
    pub store_up: bool,
    pub store_bytes: u64,
    pub time: Timestamp,
}

impl Ca {
    pub async fn status(&self, session: &Session) -> Result<Status, Error> {
        self.require(session, Role::Auditor, "read").await?;
        Ok(self.status_within(Duration::ZERO).await)
    }

    /// The status for the metrics.
    pub async fn overview(&self) -> Status {
        self.status_within(SURVEY_REUSE).await
    }

    async fn status_within(&self, age: Duration) -> Status {
        let (state, time) = (self.state(), Timestamp::now());
        let mut store_failure = self.0.mirror.failure();
        let mut cached = self.0.survey.0.lock().await;
        if store_failure.is_none() && cached.taken.is_none_or(|taken| taken.elapsed() >= age) {
            match self.survey(&state).await {
                Ok(survey) => *cached = survey,
                Err(error) => store_failure = Some(error),
            }
        }
        let Survey { expiring, old_root, store_bytes, .. } = cached.clone();
        drop(cached);

        let publication = self.publication().await;
        let ours = &state.authorities;
        let rotation =
            self.rotation(ours, ours.prepared().unwrap_or(ours.active()), publication.as_ref());
        let rotation = Some(rotation).filter(|rotation| rotation.phase != Phase::Complete);

        let mut problems = Vec::from_iter(store_failure.as_ref().map(Error::to_string));
        problems.extend(self.root_problems(&state, time));
        if old_root.certificates.iter().any(|held| held.untrusted) {
            problems.push(
                "certificates of a compromised root are still out: reissue or revoke them".into(),
            );
        }
        match state.halted.clone() {
            Some(halt) => problems.push(halt),
            None if state.frozen => {}
            None => problems.extend(self.cluster_problems(publication.as_ref(), time)),
        }
        let (store, store_up) = (self.0.store.kind(), store_failure.is_none());
        Status {
            problems,
            state,
            rotation,
            publication,
            expiring,
            old_root,
            store,
            store_up,
            store_bytes,
            time,
        }
    }

    fn root_problems(&self, state: &State, now: Timestamp) -> Vec<String> {
        let (ours, mut problems) = (&state.authorities, Vec::new());
        let (active, id) = (ours.active(), ours.active().id);
        if state.frozen {
            problems.push(
                "a final backup has stopped all writes: finish the move, or run `service-ca resume-writes`".into(),
            );
        }
        if now < active.not_before() {
            let start = active.not_before();
            problems.push(format!(
                "{id} is not valid until {start}: set the clock, or rotate with --force"
            ));
        }
        match ours.prepared() {
            None if active.is_intermediate() && now >= active.rotate_at() => problems.push(format!(
                "the intermediate {id} ends at {}: import its successor, or a self-signed root takes over then",
                active.not_after()
            )),
            Some(next) if next.confirmed_at.is_none() && !ours.can_vouch_for(next, now)
                && now >= next.prepared_at + self.settings().publish_timeout =>
            {
                problems.push(format!(
                    "the rotation to {} has no cross-certificate and waits for every target: mend them, or force it",
                    next.id
                ));
            }
            _ => {}
        }
        problems
    }

    fn cluster_problems(&self, report: Option<&Publication>, now: Timestamp) -> Vec<String> {
        let heard =
            report.map_or(self.0.opened_at, |report| report.reported_at.max(self.0.opened_at));
        let mut problems = Vec::new();
        if self.settings().clustered && now > heard + SILENT_PUBLISHER {
            problems.push(format!("no publisher has reported since {heard:.0}"));
        }
        problems.extend(self.0.reviewer.as_ref().and_then(|reviewer| reviewer.problem()));
        let Some(report) = report else { return problems };
        let kinds = report.kinds.iter().filter(|kind| !kind.optional);
        problems.extend(
            kinds.filter_map(|kind| Some(format!("{}: {}", kind.kind, kind.problem.as_ref()?))),
        );
        let failing = report.lagging.iter().filter_map(|target| {
            Some(format!("the {} {}: {}", target.kind, target.name, target.reason.as_ref()?))
        });
        problems.extend(failing.take(10));
        problems
    }

    async fn survey(&self, state: &State) -> Result<Survey, Error> {
        let (ours, now) = (&state.authorities, Timestamp::now());
        let signers = ours.list.iter().filter(|signer| signer.is_ours());
        let signers = signers.map(|signer| Need::all_of(signer.id)).collect();
        let expiring = self.unexpired(signers, now + EXPIRY_HORIZON).try_filter(move |entry| {
            let life = entry.not_after.duration_since(entry.serial.time());
            future::ready(entry.not_after.duration_since(now) <= life / 10)
        });
        let old = ours
            .in_state(AuthorityState::Compromised)
            .chain(ours.in_state(AuthorityState::Previous));
        let old_root =
            self.unexpired(old.map(|old| Need::all_of(old.id)).collect(), Timestamp::MAX);
        Ok(Survey {
            expiring: Sample::of(self.unreplaced(expiring.boxed()), ours).await?,
            old_root: Sample::of(self.unreplaced(old_root), ours).await?,
            store_bytes: self.0.store.size().await?,
            taken: Some(Instant::now()),
        })
    }

    /// Those that their requester has not followed with a newer one for the same names.
    fn unreplaced<'a>(
        &'a self,
        entries: BoxStream<'a, Result<Expiry, Error>>,
    ) -> BoxStream<'a, Result<Record, Error>> {
        let unless_replaced = move |record: Record| async move {
            let names = record.certificate.names();
            let query = CertificateQuery {
                name: names.first().cloned(),
                limit: 8,
                ..CertificateQuery::default()
            };
            let replaces = |newer: &Record| {
                newer.serial > record.serial
                    && newer.requester == record.requester
                    && newer.revocation.is_none()
                    && names.iter().all(|name| newer.certificate.names().contains(name))
            };
            let replaced = self.0.store.certificates(&query).await?.items.iter().any(replaces);
            Ok((!replaced).then_some(record))
        };
        self.in_use(entries.take(SURVEYED).boxed()).try_filter_map(unless_replaced).boxed()
    }
}

/// The part of the status that takes a walk through the store.
#[derive(Clone, Default)]
struct Survey {
    expiring: Sample,
    old_root: Sample,
    store_bytes: u64,
    taken: Option<Instant>,
}

#[derive(Default)]
pub(super) struct SurveyCache(Mutex<Survey>);
