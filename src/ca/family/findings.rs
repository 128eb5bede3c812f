//! What the status says of a parent, and of children.

use jiff::{SignedDuration, Timestamp};

use super::{Follower, Roster, roster::Child};
use crate::{
    ca::Settings,
    pki::{Name, Serial},
    policy::{Policy, Role, Token},
    rotation::Authorities,
};

/// Of each kind of finding about children.
pub const NAMED: usize = 10;

#[derive(Default)]
pub struct FamilyStatus {
    pub parent: Option<ParentStatus>,
    pub children: Vec<ChildStatus>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

pub struct ParentStatus {
    pub ca_id: String,
    pub generation: u64,
    pub answered_at: Option<Timestamp>,
    pub renews_at: Option<Timestamp>,
    pub whole_until: Option<Timestamp>,
    pub issues_until: Option<Timestamp>,
}

pub struct ChildStatus {
    pub name: String,
    pub trust_domain: Option<String>,
    pub is_away: bool,
    pub last: Child,
}

impl FamilyStatus {
    pub(in crate::ca) fn of(
        roster: &Roster,
        follower: &Follower,
        ours: &Authorities,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let mut status = Self::default();
        status.add_children(roster, ours, &settings.policy, now);
        if settings.has_parent {
            status.add_parent(follower, ours, &settings.policy, now);
        }
        status
    }

    fn add_children(
        &mut self,
        roster: &Roster,
        ours: &Authorities,
        policy: &Policy,
        now: Timestamp,
    ) {
        let leaked = roster.leaked(ours).into_iter().map(|name| {
            format!(
                "the child {name} says that its key has leaked, and every other cluster still \
                 trusts it: run `service-ca rotate --compromised-subordinate {name}`"
            )
        });
        let mut shared = Vec::new();
        let mut ending = Vec::new();
        let mut away = Vec::new();
        let mut forging = Vec::new();
        roster.visit(|token, child| {
            let name = &token.name;
            let is_away = roster.is_away(child);
            let outlook = outlook(child.whole_until, child.issues_until, now);
            if is_near_its_end(child, now) {
                ending.push(format!("the child {name} has not renewed its intermediate{outlook}"));
            } else if is_away {
                let since = child.reported_at;
                away.push(format!("the child {name} has not reported since {since:.0}{outlook}"));
            }
            if roster.is_shared(child) {
                shared.push(format!(
                    "two CAs use the token of the child {name}, and the later one gets no \
                     intermediate: give each its own"
                ));
            }
            forging.extend(token.unconstrained_uris.then(|| forgery(name)));
            forging.extend(policy.server_name_within(token).map(|ours| {
                format!(
                    "the patterns of the child {name} cover {ours}, so its earlier intermediates \
                     may let it pose as this CA: use another --server-name"
                )
            }));
            let trust_domain = token.trust_domain();
            let last = child.clone();
            self.children.push(ChildStatus { name: name.clone(), trust_domain, is_away, last });
        });
        self.problems.extend([leaked.collect(), shared, ending].into_iter().flat_map(first_of));
        self.warnings.extend(first_of(away).chain(first_of(forging)));
        if ours.has_children() && !roster.is_loaded() {
            self.warnings.push("the children are not all shown until the store can be read".into());
        }
    }

    fn add_parent(
        &mut self,
        follower: &Follower,
        ours: &Authorities,
        policy: &Policy,
        now: Timestamp,
    ) {
        let contact = follower.contact();
        let parent = ours.family.parent.clone().unwrap_or_default();
        let held = ours.newest_from_parent();
        let issues_until = held.map(|it| it.not_after());
        let whole_until = held.and_then(|it| it.whole_until(policy.max_lifetime));
        let is_whole = held.is_some_and(|it| it.outlasts(policy.max_lifetime));

        let is_urgent = contact.is_cut_off
            || held.is_none_or(|it| now >= it.rotate_at())
            || (is_whole && whole_until.is_some_and(|end| now >= end));
        let outlook = outlook(whole_until, issues_until, now);
        match &contact.failure {
            Some(failure) => {
                let list = if is_urgent { &mut self.problems } else { &mut self.warnings };
                // Quotes would let the parent's words choose the command that is shown.
                let failure = failure.replace('`', "'");
                list.push(format!("this CA cannot follow its parent ({failure}){outlook}"));
            }
            None if ours.is_stalled(now) => self
                .problems
                .push("nothing is issued until the parent signs an intermediate".into()),
            None => {}
        }
        if held.is_some() && !is_whole {
            self.warnings.push(
                "the intermediate is too brief for --max-lifetime, so long leaves are cut short: \
                 lower that, or at the parent raise --subordinate-lifetime or rotate a root that is \
                 near its end"
                    .into(),
            );
        }
        if held.is_some_and(|it| !it.certificate.limits_uris()) {
            self.warnings.push(forgery("this child"));
        }
        let own_domain = policy.trust_domain.as_ref().map(ToString::to_string);
        if held.is_some() && own_domain.is_some() && own_domain != parent.patterns.trust_domain {
            self.warnings.push(
                "the parent's token for this CA does not have its --trust-domain, so it gives no \
                 SPIFFE IDs there"
                    .into(),
            );
        }
        self.parent = Some(ParentStatus {
            ca_id: parent.ca_id.clone(),
            generation: parent.generation,
            answered_at: contact.answered_at,
            renews_at: held.map(|it| it.renew_with_parent_at(policy.max_lifetime)),
            whole_until,
            issues_until,
        });
    }
}

/// What the name constraints of a subordinate's token cannot separate.
pub fn token_warnings(token: &Token, settings: &Settings) -> Vec<String> {
    if token.role != Role::Subordinate {
        return Vec::new();
    }
    let allows = |name: &str| token.rights.allow(&Name::Dns(name.into()));
    let usual = "service-ca.service-ca.svc";
    let is_ours = settings.clustered && settings.policy.reserves(&Name::Dns(usual.into()));
    let has_services = token.rights.names.iter().any(|it| it.to_string().ends_with(".svc"));
    let findings = [
        (token.unconstrained_uris, forgery(&token.name)),
        (
            !token.unconstrained_uris && !token.rights.uris.is_empty(),
            "rustls refuses every URI under this child: for ztunnel, add --unconstrained-uris"
                .into(),
        ),
        (has_services, "a .svc name is the same in every cluster, and so tells none apart".into()),
        (
            token.rights.client_auth,
            "no constraint limits subjects, so this child's key could sign for any client's".into(),
        ),
        (
            is_ours && allows(usual),
            format!("this child can have {usual}: install the parent in another namespace"),
        ),
    ];
    findings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

fn forgery(child: &str) -> String {
    format!(
        "no constraint limits the URIs of {child}, so its key could forge an X.509-SVID of any trust \
         domain under this root"
    )
}

fn outlook(whole_until: Option<Timestamp>, end: Option<Timestamp>, now: Timestamp) -> String {
    match (whole_until.filter(|until| now < *until), end) {
        (_, None) => String::new(),
        (_, Some(end)) if end <= now => format!(": it has issued nothing since {end:.0}"),
        (None, Some(end)) => format!(": it issues until {end:.0}, and cuts leaves short to that"),
        (Some(whole), Some(end)) => {
            format!(": it issues until {end:.0}, and cuts long leaves short from {whole:.0}")
        }
    }
}

fn is_near_its_end(child: &Child, now: Timestamp) -> bool {
    let signed_at = child.newest.parse::<Serial>().map_or(now, |serial| serial.time());
    child.issues_until.is_some_and(|end| {
        end.duration_since(now) <= (end.duration_since(signed_at) / 10).max(SignedDuration::ZERO)
    })
}

fn first_of(mut findings: Vec<String>) -> impl Iterator<Item = String> {
    let more = findings.len().saturating_sub(NAMED);
    findings.truncate(NAMED);
    findings
        .into_iter()
        .chain((more > 0).then(|| format!("the same holds for {more} more children")))
}
