//! A rotation in words: its steps, where it stands, and who will break.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Reports,
    editor::{Edited, known},
};
use crate::{
    ca::{Clock, Error, Sample, family::Roster, revocation::Keepers},
    pki::{AuthorityId, Limits, MAX_INTERMEDIATES, format_duration},
    rotation::{
        Authorities, Authority, AuthorityState, Exception, Phase, PublisherReport, Schedule,
    },
};

const NAMED_KEEPERS: usize = 10;

#[derive(Clone)]
pub struct Rotation {
    /// Absent for a root that a dry run did not keep.
    pub authority: Option<AuthorityId>,
    pub previous: Option<AuthorityId>,
    pub phase: Phase,
    pub cross_signed: bool,
    pub plan: Vec<String>,
    pub warnings: Vec<String>,
    pub targets: u32,
    pub confirmed_targets: u32,
    pub waiting_for: Vec<String>,
    pub switch_at: Option<Timestamp>,
    pub dropped: Vec<AuthorityId>,
    pub unreachable: Sample,
}

/// Describes rotations.
#[derive(Clone)]
pub struct Planner {
    pub reports: Reports,
    pub keepers: Arc<Keepers>,
    pub roster: Arc<Roster>,
    pub schedule: Schedule,
    pub clustered: bool,
    pub clock: Clock,
}

impl Planner {
    pub async fn after(
        &self,
        edited: &Edited,
        id: AuthorityId,
        dry_run: bool,
    ) -> Result<Rotation, Error> {
        let before = &edited.before.authorities;
        let next = known(&edited.after, id)?;
        let report = self.reports.best_known().await;
        let mut rotation = self.describe(&edited.after, next, report.as_ref());
        rotation.count_restarts(report.as_ref(), "a few at a time");
        let is_news = before.find(id).is_none_or(|known| known.state != next.state);
        if !is_news && rotation.phase == Phase::Complete {
            rotation.plan.clear();
        }
        if dry_run && is_news {
            rotation.phase = Phase::Planned;
        }
        if is_news && before.intermediates_after(next, self.clock.now()) > MAX_INTERMEDIATES {
            let cut = format!("chains stop at {MAX_INTERMEDIATES} intermediates");
            rotation
                .warnings
                .push(format!("{cut}: clients that trust only the oldest roots will fail"));
        }
        Ok(rotation)
    }

    pub fn describe(
        &self,
        ours: &Authorities,
        next: &Authority,
        report: Option<&PublisherReport>,
    ) -> Rotation {
        let schedule = self.schedule;
        let now = self.clock.now();
        let waiting = next.state == AuthorityState::Prepared;
        let previous = next.predecessor.and_then(|id| ours.find(id));
        let cross_signed = if waiting {
            ours.can_vouch_for(next, now)
        } else {
            let leads_to =
                |old: &Authority| old.shares_root_with(next) || ours.is_bridged(next, old, now);
            next.cross.is_some() || previous.is_some_and(leads_to)
        };
        let mut rotation = Rotation {
            cross_signed,
            switch_at: if waiting { ours.switch_at(&schedule, now) } else { next.activated_at },
            ..Rotation::bare(next, ours.phase(next, &schedule, now))
        };
        if let Some(previous) = previous {
            // Another replica may be in a cluster though this one is not.
            let has_targets = self.clustered || report.is_some() || self.roster.count() > 0;
            rotation.spell_out(previous, next, &schedule, has_targets);
        }
        match report {
            Some(report) => rotation.count(report, next),
            None if waiting && self.clustered => {
                rotation.waiting_for.push("the publisher's first report".into());
            }
            None => {}
        }
        rotation.count_children(&self.roster, next);
        if waiting {
            let lacking = self.keepers.lacking(next);
            if let Some(parent) = ours.awaited_parent(next).filter(|_| !lacking.is_empty()) {
                rotation
                    .waiting_for
                    .push(format!("an import of the CRL of {:?}", parent.subject()));
            }
            let lacking = lacking.into_iter().take(NAMED_KEEPERS);
            let agents = lacking.map(|name| format!("the agent {name}, to load the new CRL"));
            rotation.waiting_for.extend(agents);
        }
        rotation
    }
}

impl Rotation {
    pub(super) fn of_compromise(
        before: &Authorities,
        after: &Authorities,
        dropped: Vec<AuthorityId>,
        unreachable: Sample,
        has_parent: bool,
        dry_run: bool,
    ) -> Self {
        let ids = dropped.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let mut plan = vec![format!("Take {ids} out of every bundle, at once and for ever")];
        let mut warnings = vec![format!("every certificate under {ids} stops verifying")];
        if after.is_vacant() {
            if has_parent {
                plan.push("Issue nothing more: this child must be installed anew".into());
                warnings.push(
                    "the other clusters go on trusting the leaked key until `service-ca rotate \
                     --compromised-subordinate NAME` is run at the parent"
                        .into(),
                );
            } else {
                plan.push("Issue nothing until the next intermediate is imported".into());
                warnings.push(Error::AwaitingIssuer.to_string());
            }
            warnings.push(
                "until then there is no new bundle, so agents go on trusting the leaked key and its \
                 JWTs: stop the servers that must not"
                    .into(),
            );
        } else if after.active().id != before.active().id {
            plan.push("Sign with the next root at once, with no cross-certificate".into());
            warnings.push(
                "clients fail, and go on trusting the leaked key, until they load the new bundle"
                    .into(),
            );
        } else {
            warnings.push(
                "clients go on trusting the leaked key until they load the new bundle".into(),
            );
        }
        let imported =
            after.list.iter().filter(|old| old.unknown_leaves && dropped.contains(&old.id));
        warnings.extend(imported.clone().map(|old| {
            format!(
                "what {} signed before it was imported is not on record, and so not listed, even \
                 in a Secret that was taken over",
                old.id
            )
        }));
        warnings.extend(imported.filter(|_| !has_parent).map(|old| {
            format!(
                "the root {:?} goes too: unless its own key has leaked, `import \
                 --allow-dropped-root` can bring it back",
                old.root().subject()
            )
        }));
        plan.push("Reissue the managed certificates that were under them".into());
        let phase = if dry_run { Phase::Planned } else { Phase::Complete };
        let authority = (!after.is_vacant()).then(|| after.active().id);
        Self {
            authority,
            plan,
            warnings,
            dropped,
            unreachable,
            ..Self::bare(after.active(), phase)
        }
    }

    pub(in crate::ca) fn of_no_change(ours: &Authorities, dry_run: bool) -> Self {
        let phase = if dry_run { Phase::Planned } else { Phase::Complete };
        let plan = vec!["Keep every root, since none that is trusted leads to that key".into()];
        Self { plan, ..Self::bare(ours.active(), phase) }
    }

    pub(super) fn count_restarts(&mut self, report: Option<&PublisherReport>, pace: &str) {
        let workloads = match report.map_or(0, |report| report.restarts) {
            0 => return,
            1 => "1 workload".into(),
            count => format!("{count} workloads"),
        };
        self.plan
            .push(format!("Restart {workloads} with restart-on-change at each change, {pace}"));
    }

    pub(super) fn warn_of_mesh(&mut self, schedule: &Schedule) {
        self.warnings.extend(schedule.mesh_lifetime.map(|_| {
            "Istio's proxies learn roots only with a certificate: restart ztunnel, gateways, \
             waypoints and every pod with a sidecar. If istiod is still a CA, it goes on publishing \
             its root, so first set its ENABLE_CA_SERVER to false"
                .into()
        }));
    }

    fn bare(next: &Authority, phase: Phase) -> Self {
        Self {
            authority: Some(next.id),
            previous: next.predecessor,
            phase,
            cross_signed: false,
            plan: Vec::new(),
            warnings: Vec::new(),
            targets: 0,
            confirmed_targets: 0,
            waiting_for: Vec::new(),
            switch_at: None,
            dropped: Vec::new(),
            unreachable: Sample::default(),
        }
    }

    fn spell_out(
        &mut self,
        previous: &Authority,
        next: &Authority,
        schedule: &Schedule,
        has_targets: bool,
    ) {
        let old = previous.id;
        let [delay, timeout, window, overlap] = [
            schedule.given(self.cross_signed).propagation_delay,
            schedule.publish_timeout,
            schedule.reissue_window(),
            schedule.overlap,
        ]
        .map(format_duration);
        let forced = next.activated_at.is_some() && next.confirmed_at.is_none();
        self.plan = vec![
            "Add the next root to the bundle".into(),
            match (forced, self.cross_signed) {
                (true, _) => "Do not wait for clients to load that bundle".into(),
                (false, _) if !has_targets => format!(
                    "Wait for any agents that keep CRLs (at most {timeout}), then {delay} more"
                ),
                (false, true) => format!(
                    "Wait until every target holds it (at most {timeout}), then {delay} more"
                ),
                (false, false) => format!("Wait until every target holds it, then {delay} more"),
            },
            if self.cross_signed {
                format!("Sign with it, in chains that clients of {old} accept too")
            } else {
                "Sign with it, with no cross-certificate".into()
            },
            format!("Reissue managed certificates over {window}, the endpoint's last"),
            if previous.unknown_leaves {
                format!(
                    "Keep {old} until it expires or is retired by hand: not all its leaves are \
                     known"
                )
            } else {
                format!("Retire {old} once {overlap} has passed and its last leaf has expired")
            },
        ];
        if previous.state == AuthorityState::Compromised || previous.not_after() <= next.prepared_at
        {
            self.plan.splice(1..3, [format!("Sign with it at once, since {old} no longer can")]);
            self.plan.pop();
        } else if previous.is_ours() && previous.shares_root_with(next) && forced {
            self.plan
                .splice(..3, ["Sign with it at once, since clients trust its root already".into()]);
        }
        if !self.cross_signed {
            self.warnings.push(format!(
                "{old} cannot cross-sign: clients that have not loaded the new bundle by the \
                 switch will reject new leaves"
            ));
        } else if previous.path().any(|ca| ca.is_constrained())
            && !previous.shares_root_with(next)
            && Limits::of(previous.path()).ok() != Limits::of(next.path()).ok()
        {
            self.warnings.push(format!(
                "clients that trust only {old} will reject new leaves outside its name constraints"
            ));
        }
        if next.certificate.limits_uris() && !previous.path().any(|ca| ca.limits_uris()) {
            self.warnings.push(format!(
                "unlike {old}, the next CA limits URIs: it signs none outside its constraints, and \
                 rustls refuses every leaf of it that has one"
            ));
        }
        if previous.certificate.is_child() && !self.cross_signed {
            self.warnings.push(
                "every client here must reload before the switch. Other clusters reject the new \
                 leaves until their own bundles have the new root: give it to the parent with \
                 `service-ca import --trust-only`, and let their clients reload first"
                    .into(),
            );
        } else if previous.is_intermediate() && !next.unknown_leaves && !next.is_intermediate() {
            self.warnings.push(format!(
                "a self-signed root replaces the intermediate {old}: to stay under its parent, \
                 import a successor instead"
            ));
        }
    }

    fn count(&mut self, report: &PublisherReport, next: &Authority) {
        let carriers = || report.kinds.iter().filter(|kind| kind.carries_bundle);
        self.targets = carriers().map(|kind| kind.targets).sum();
        if report.generation < next.prepared_generation {
            self.waiting_for.push("the publisher to take up the new bundle".into());
        } else {
            self.confirmed_targets = carriers().map(|kind| kind.current).sum();
            self.waiting_for.extend(report.unseen().map(|kind| {
                format!(
                    "the kind {}: {}",
                    kind.kind,
                    kind.problem.as_deref().unwrap_or("not listed yet")
                )
            }));
            let lagging = report.lagging.iter().filter(|target| target.carries_bundle);
            self.waiting_for.extend(lagging.take(10).map(|target| match &target.reason {
                Some(reason) => format!("the {} {}: {reason}", target.kind, target.name),
                None => format!("the {} {}", target.kind, target.name),
            }));
        }
        if self.phase != Phase::Confirming {
            self.waiting_for.clear();
        }
    }
}

/// A warning, for as long as the exception lets some clients trust a leaked key.
pub fn describe_exception(
    ours: &Authorities,
    exception: &Exception,
    now: Timestamp,
) -> Option<String> {
    let trusted = exception.keys.iter().filter(|key| ours.trusts(**key));
    let keys: Vec<_> = trusted.map(ToString::to_string).collect();
    (now < exception.until && !keys.is_empty()).then(|| {
        format!(
            "the dropped key {} was allowed again: until {:.0}, clients that ignore CRLs also \
             trust the compromised CA below it",
            keys.join(" and "),
            exception.until,
        )
    })
}
