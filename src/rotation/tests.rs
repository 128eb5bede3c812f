use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::pki::{Issuer, KeyAlgorithm, Leaf, Names, PrivateKey, Serial};

pub const DAY: SignedDuration = SignedDuration::from_hours(24);
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const SCHEDULE: Schedule = Schedule {
    propagation_delay: SignedDuration::from_mins(10),
    publish_timeout: DAY,
    overlap: SignedDuration::from_hours(30 * 24),
};

pub fn root(now: Timestamp, days: i32) -> Authority {
    Authority::generated(Issuer::new_root(KeyAlgorithm::EcdsaP256, now, DAY * days).unwrap(), now)
}

/// The chain of a new leaf from the active authority.
pub fn issue(ours: &Authorities, now: Timestamp, days: i32) -> Vec<Certificate> {
    let (active, key) = (ours.active(), PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap());
    let leaf = Leaf {
        serial: Serial::generate(now).unwrap(),
        key: key.public_key(),
        names: &Names::new(["web.shop.svc".parse().unwrap()]).unwrap(),
        not_before: now - BACKDATE,
        not_after: (now + DAY * days).min(active.not_after()),
        client_auth: false,
    };
    ours.chain(active, &active.issuer.as_ref().unwrap().sign_leaf(&leaf).unwrap(), now)
}

fn founded() -> Authorities {
    Authorities::found("test".into(), root(START, 1000), START)
}

fn rotated(ours: &Authorities, now: Timestamp) -> Authorities {
    ours.prepare(root(now, 1000), false, now).unwrap().switch(now).unwrap()
}

fn report(generation: u64, oldest_unconfirmed: Option<Timestamp>) -> Publication {
    let kind = KindReport {
        kind: "ConfigMap".into(),
        targets: 1,
        current: 1,
        carries_bundle: true,
        optional: false,
        listed: true,
        problem: None,
    };
    let (publisher, kinds, lagging) = (String::new(), vec![kind], Vec::new());
    Publication { generation, publisher, reported_at: START, kinds, lagging, oldest_unconfirmed }
}

fn renewal(ours: &Authorities, chain: &[Certificate], last: bool, now: Timestamp) -> Renewal {
    ours.renewal(&chain[0], &chain[1..], last, &SCHEDULE, now)
}

#[test]
fn rotation_starts_with_a_tenth_of_the_life_left() {
    let step = |days| founded().next_step(&SCHEDULE, Targets::NoCluster, START + DAY * days);
    assert_eq!(step(899), None);
    assert_eq!(step(901), Some(Step::Prepare));
}

#[test]
fn only_a_whole_view_of_current_targets_confirms() {
    let ours = founded().prepare(root(START, 1000), false, START).unwrap();
    let step = |seen: &Publication| ours.next_step(&SCHEDULE, Targets::Seen(seen), START);
    let confirmed = Some(Step::Confirm { timed_out: false });
    assert_eq!(ours.next_step(&SCHEDULE, Targets::Unknown, START), None);
    assert_eq!(step(&report(1, None)), None);
    assert_eq!(step(&report(2, Some(START))), None);
    assert_eq!(step(&Publication { kinds: Vec::new(), ..report(2, None) }), None);
    let (mut unlisted, mut forbidden) = (report(2, None), report(2, None));
    unlisted.kinds[0].listed = false;
    forbidden.kinds[0].problem = Some("forbidden".into());
    assert_eq!((step(&unlisted), step(&forbidden)), (None, None));
    assert_eq!(step(&report(2, None)), confirmed);
    assert_eq!(step(&report(2, Some(START + DAY))), confirmed, "a later target holds nothing back");
}

#[test]
fn an_unconfirmed_target_holds_a_rotation_until_the_timeout_and_then_the_delay() {
    let ours = founded().prepare(root(START, 1000), false, START).unwrap();
    let (step, late) =
        (|ours: &Authorities, now| ours.next_step(&SCHEDULE, Targets::Unknown, now), START + DAY);
    assert_eq!(step(&ours, late - BACKDATE), None);
    assert_eq!(step(&ours, late), Some(Step::Confirm { timed_out: true }));
    let ours = ours.confirm(late).unwrap();
    assert_eq!(step(&ours, late + BACKDATE), None);
    assert_eq!(step(&ours, late + SCHEDULE.propagation_delay), Some(Step::Switch));
}

#[test]
fn the_generation_rises_only_with_the_bundle() {
    let prepared = founded().prepare(root(START, 1000), false, START).unwrap();
    let switched = prepared.confirm(START).unwrap().switch(START).unwrap();
    let retired = switched.retire(switched.list[0].id, START).unwrap();
    assert_eq!([prepared.generation, switched.generation, retired.generation], [2, 2, 3]);
    assert!(retired.list[0].issuer.is_none(), "the key is destroyed");
}

#[test]
fn a_seventh_intermediate_takes_force_and_is_left_out() {
    let ours = (0..MAX_INTERMEDIATES).fold(founded(), |ours, _| rotated(&ours, START));
    let refusal = ours.prepare(root(START, 1000), false, START).unwrap_err();
    assert!(matches!(refusal, ChangeError::ChainTooLong), "{refusal}");
    let forced = ours.prepare(root(START, 1000), true, START).unwrap().switch(START).unwrap();
    assert_eq!(issue(&forced, START, 1).len(), 1 + MAX_INTERMEDIATES);
}

#[test]
fn a_compromise_drops_the_roots_before_the_leaked_one_and_keeps_those_after() {
    let ours = rotated(&rotated(&founded(), START), START);
    let [first, second, third] = [0, 1, 2].map(|index| ours.list[index].clone());
    let after = ours.compromise(&[second.id], root(START, 1000), START).unwrap();
    assert_eq!(after.bundle().certificates(), third.anchors);
    assert_eq!(issue(&after, START, 1).len(), 1);
    for dropped in [first, second] {
        let refusal = after.trust(&dropped.anchors, START).unwrap_err();
        assert!(refusal.to_string().contains("compromised"), "{refusal}");
        assert_eq!(after.without_compromised(&dropped.anchors), []);
    }
}

#[test]
fn leaves_made_together_renew_apart_at_about_two_thirds() {
    let ours = founded();
    let mut times: Vec<_> =
        (0..50).map(|_| renewal(&ours, &issue(&ours, START, 100), false, START).at).collect();
    times.sort();
    assert!(times[0] >= START + DAY * 63 && times[49] <= START + DAY * 70, "{times:?}");
    assert!(times[49] > times[0] + DAY * 3, "{times:?}");
}

#[test]
fn a_leaf_that_ends_with_its_root_waits_for_the_successor() {
    let ours = founded();
    let (late, end) = (START + DAY * 950, ours.active().not_after());
    let at = renewal(&ours, &issue(&ours, late, 90), false, late).at;
    assert!(ours.active().last_call() < at && at < end, "{at}");
    let last_minute = end - BACKDATE;
    assert_eq!(renewal(&ours, &issue(&ours, last_minute, 90), false, last_minute).at, end);
}

#[test]
fn after_a_switch_leaves_are_reissued_over_the_window_and_the_endpoint_last() {
    let before = founded();
    let (chain, after) = (issue(&before, START, 90), rotated(&before, START + DAY));
    let [leaf, endpoint] = [false, true].map(|last| renewal(&after, &chain, last, START + DAY));
    assert_eq!(leaf.reason, RenewalReason::RootSwitched);
    assert!(START + DAY <= leaf.at && leaf.at < endpoint.at);
    assert_eq!(endpoint.at, START + DAY + SCHEDULE.propagation_delay);
}

#[test]
fn a_chain_is_overdue_once_it_holds_a_certificate_for_a_dropped_root() {
    let ours = rotated(&rotated(&founded(), START), START);
    let chain = issue(&ours, START, 90);
    let without_first = ours.retire(ours.list[0].id, START).unwrap();
    assert_eq!(renewal(&without_first, &chain, false, START).reason, RenewalReason::Expiring);
    let without_both = without_first.retire(ours.list[1].id, START).unwrap();
    let overdue = Renewal::overdue(RenewalReason::RootDropped);
    assert_eq!(renewal(&without_both, &chain, false, START), overdue);
}

#[test]
fn a_replaced_cluster_keeps_its_leaves_until_the_new_root_has_spread() {
    let lost = founded();
    let ours = founded().take_over("hash", lost.bundle().certificates(), START).unwrap();
    assert_eq!(ours.bundle().certificates()[1..], *lost.bundle().certificates());
    let due = renewal(&ours, &issue(&lost, START, 90), false, START);
    assert!(due.at >= START + SCHEDULE.propagation_delay && due.at < START + DAY, "{due:?}");
}
