//! How the CA is doing, and whether a person is needed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

use super::{
    Ca, Error, Rotation, Session, State, lock,
    quota::{is_in_reserve, is_near_reserve, reserve},
    recovery,
    survey::Unreplaced,
};
use crate::{
    pki::format_duration,
    policy::Role,
    rotation::{Exception, Phase, Publication},
    store::{Disk, GapCause},
};

/// The publisher reports every few seconds, and a crashed one is replaced within twenty.
const SILENT_PUBLISHER: SignedDuration = SignedDuration::from_secs(30);
/// A target that has only waited its turn for this long is stuck.
const LONGEST_LAG: SignedDuration = SignedDuration::from_mins(10);
const DISK_NOTICE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Lost revocations are a problem for this long, and then a warning.
const GAP_ALARM: SignedDuration = SignedDuration::from_hours(24);

pub struct Status {
    /// What needs a person.
    pub problems: Vec<String>,
    /// What a person should know, and cannot mend.
    pub warnings: Vec<String>,
    pub state: Arc<State>,
    pub rotation: Option<Rotation>,
    pub publication: Option<Publication>,
    pub unreplaced: Unreplaced,
    pub store: &'static str,
    pub store_up: bool,
    pub store_bytes: u64,
    pub disk: Option<Room>,
    pub time: Timestamp,
}

/// The disk under a sled store.
pub struct Room {
    pub free: u64,
    pub reserve: u64,
    /// Until the free space is down to the reserve, if the store goes on growing as it has.
    pub time_left: Option<Duration>,
}

impl Ca {
    pub async fn status(&self, session: &Session) -> Result<Status, Error> {
        self.require(session, Role::Auditor, "read").await?;
        Ok(self.assemble_status(true).await)
    }

    /// The status for the metrics, whose counts of certificates may be a little older.
    pub async fn overview(&self) -> Status {
        self.assemble_status(false).await
    }

    async fn assemble_status(&self, is_for_a_person: bool) -> Status {
        let mut store_failure = self.0.mirror.failure();
        let survey = match is_for_a_person && store_failure.is_none() {
            true => self.0.surveyor.current(&self.state()).await,
            false => self.0.surveyor.recent().await,
        };
        let (state, time) = (self.state(), Timestamp::now());
        let publication = self.publication().await;
        let disk = self.0.store.disk();
        let mut store_bytes = disk.map_or(0, |disk| disk.used);
        if store_failure.is_none() {
            match self.0.store.size().await {
                Ok(size) => store_bytes = size,
                Err(error) => store_failure = Some(error.into()),
            }
        }
        let (unreplaced, survey_failure) = match survey.map(|survey| survey.outcome.clone()) {
            Some(Ok(unreplaced)) => (unreplaced, None),
            Some(Err(error)) => (Unreplaced::default(), Some(error.to_string())),
            None => {
                (Unreplaced::default(), Some("the certificates are still being counted".into()))
            }
        };
        let room = disk.map(|disk| Room {
            free: disk.free,
            reserve: reserve(disk),
            time_left: lock(&self.0.growth).time_to_reserve(disk, Instant::now()),
        });

        let mut problems =
            Vec::from_iter(store_failure.as_ref().map(Error::to_string).or(survey_failure));
        problems
            .extend(disk.zip(room.as_ref()).and_then(|(disk, room)| self.disk_problem(disk, room)));
        problems.extend(self.root_problems(&state, time));
        problems.extend(certificate_problems(&unreplaced));
        match state.halted.clone() {
            Some(halt) => problems.push(halt),
            None if state.frozen => {}
            None => problems.extend(self.cluster_problems(publication.as_ref(), time)),
        }
        let ours = &state.authorities;
        let mut warnings: Vec<_> =
            ours.exceptions.iter().filter_map(|it| describe_exception(it, time)).collect();
        if let Some(gap) = state.gap {
            let end = gap.at + self.settings().max_lifetime;
            let text = format!("at {:.0} {}", gap.at, recovery::describe(gap.cause));
            if gap.cause != GapCause::Restore && time < gap.at + GAP_ALARM {
                problems.push(text);
            } else if time < end {
                warnings.push(format!(
                    "{text}. No root of that time retires by itself before {end:.0}"
                ));
            }
        }

        let rotation =
            self.rotation(ours, ours.prepared().unwrap_or(ours.active()), publication.as_ref());
        Status {
            problems,
            warnings,
            rotation: Some(rotation).filter(|rotation| rotation.phase != Phase::Complete),
            state,
            publication,
            unreplaced,
            store: self.0.store.kind(),
            store_up: store_failure.is_none(),
            store_bytes,
            disk: room,
            time,
        }
    }

    fn disk_problem(&self, disk: Disk, room: &Room) -> Option<String> {
        let what = if is_in_reserve(disk) {
            "is down to its reserve, so callers get no certificates".to_owned()
        } else if is_near_reserve(disk) {
            "is nearly full, so the callers that use the most are refused".to_owned()
        } else {
            let hours = room.time_left.filter(|left| *left < DISK_NOTICE)?.as_secs().div_ceil(3600);
            let left = format_duration(SignedDuration::from_hours(hours.cast_signed()));
            format!("will run out in about {left} if the store goes on growing as it has")
        };
        let heaviest =
            self.0.quotas.heaviest().map(|name| format!(" {name} has lately used the most."));
        Some(format!(
            "the disk {what} ({} MiB free).{} Enlarge the volume, or back up and restore onto a larger one",
            disk.free >> 20,
            heaviest.unwrap_or_default(),
        ))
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
        if let Some(expired) = ours.lapsed_intermediate() {
            problems.push(format!(
                "the intermediate {} expired with no successor, and the self-signed root {id} has taken \
                 its place: import a successor, or run `service-ca rotate` to stay self-signed",
                expired.id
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
            let stuck = (now > target.since + LONGEST_LAG).then_some("it is not up to date");
            let reason = target.reason.as_deref().or(stuck)?;
            Some(format!("the {} {}: {reason}", target.kind, target.name))
        });
        problems.extend(failing.take(10));
        problems
    }
}

fn certificate_problems(unreplaced: &Unreplaced) -> impl Iterator<Item = String> {
    let Unreplaced { expiring, expired, compromised, .. } = unreplaced;
    let counts = [
        (*compromised, "certificates of a compromised root are still out", "reissue"),
        (*expired, "certificates have expired with no successor", "renew"),
        (expiring.count - expired, "certificates are about to expire with no successor", "renew"),
    ];
    let found = counts.into_iter().filter(|(count, ..)| *count > 0);
    found.map(|(count, what, remedy)| format!("{what} ({count}): {remedy} or revoke them"))
}

pub(super) fn describe_exception(exception: &Exception, now: Timestamp) -> Option<String> {
    let keys: Vec<_> = exception.keys.iter().map(ToString::to_string).collect();
    (now < exception.until).then(|| {
        format!(
            "the dropped key {} was allowed again: until {:.0}, clients that ignore CRLs also trust \
             the compromised CA below it",
            keys.join(" and "),
            exception.until,
        )
    })
}
