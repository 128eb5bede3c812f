//! The state machine under random orders of events, with real keys and webpki as the judge.

use proptest::prelude::*;

use super::{
    tests::{DAY, SCHEDULE, START, issue, root},
    *,
};
use crate::pki::{Imported, chain_pem, verify};

#[derive(Clone, Debug)]
enum Event {
    Wait(SignedDuration),
    /// The process is away for this long, and comes back knowing nothing of the cluster.
    Restart(SignedDuration),
    Publish,
    Rotate {
        force: bool,
    },
    Abort,
    Import {
        days: i32,
    },
    Compromise(prop::sample::Index),
    Issue {
        days: i32,
    },
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let span = prop_oneof![1..30i64, 1..3000i64, 1..200_000i64].prop_map(SignedDuration::from_mins);
    let event = prop_oneof![
        6 => span.clone().prop_map(Event::Wait),
        1 => span.prop_map(|span| Event::Restart(span * 4)),
        4 => Just(Event::Publish),
        3 => any::<bool>().prop_map(|force| Event::Rotate { force }),
        1 => Just(Event::Abort),
        1 => (20..400).prop_map(|days| Event::Import { days }),
        1 => any::<prop::sample::Index>().prop_map(Event::Compromise),
        6 => (1..200).prop_map(|days| Event::Issue { days }),
    ];
    prop::collection::vec(event, 1..60)
}

#[derive(Clone)]
struct Issued {
    chain: Vec<Certificate>,
    authority: AuthorityId,
    generation: u64,
}

#[derive(Clone)]
struct World {
    now: Timestamp,
    ours: Authorities,
    published: bool,
    /// The bundle before the active authority was prepared, unless a break was announced.
    stale_bundle: Option<Bundle>,
    bundle_at_prepare: Option<Bundle>,
    leaves: Vec<Issued>,
    /// For each key that ever signed: a chain as its thief would make it.
    forgeries: Vec<(AuthorityId, Vec<Certificate>)>,
    leaked: Vec<AuthorityId>,
}

impl World {
    fn new() -> Self {
        let ours = Authorities::found("model".into(), root(START, 300), START);
        Self {
            now: START + DAY,
            forgeries: vec![(ours.active().id, issue(&ours, START, 1000))],
            ours,
            published: true,
            stale_bundle: None,
            bundle_at_prepare: None,
            leaves: Vec::new(),
            leaked: Vec::new(),
        }
    }

    fn apply(&mut self, event: Event) {
        let (ours, now) = (self.ours.clone(), self.now);
        match event {
            Event::Wait(span) => self.now += span,
            Event::Restart(span) => (self.now, self.published) = (now + span, false),
            Event::Publish => self.published = true,
            Event::Rotate { force } => {
                self.prepare(root(now, 300));
                if force && self.ours.prepared().is_some() {
                    self.switch();
                }
            }
            Event::Abort => {
                if let Some(prepared) = ours.prepared() {
                    self.adopt(ours.retire(prepared.id, now).unwrap());
                }
            }
            Event::Import { days } => {
                let issuer = root(now, days).issuer.unwrap();
                let (pem, key) =
                    (chain_pem(&[issuer.certificate().clone()]), issuer.key().to_pem());
                let imported = Imported::read(pem.as_bytes(), Some(key.as_bytes()), now).unwrap();
                self.prepare(Authority::imported(&imported, now));
            }
            Event::Compromise(index) => {
                let leaked = index.get(&ours.list).id;
                self.leaked.push(leaked);
                self.adopt(ours.compromise(&[leaked], root(now, 300), now).unwrap());
                (self.stale_bundle, self.bundle_at_prepare) = (None, None);
            }
            Event::Issue { days } => self.issue(days),
        }
        while self.step() {}
    }

    fn step(&mut self) -> bool {
        let (ours, now) = (self.ours.clone(), self.now);
        let targets = if self.published { Targets::NoCluster } else { Targets::Unknown };
        match ours.next_step(&SCHEDULE, targets, now) {
            None => return false,
            Some(Step::Prepare) => {
                self.bundle_at_prepare = Some(ours.bundle());
                self.adopt(ours.prepare(root(now, 300), true, now).unwrap());
            }
            Some(Step::Confirm { .. }) => self.adopt(ours.confirm(now).unwrap()),
            Some(Step::Switch) => self.switch(),
            Some(Step::Retire(id)) if self.is_needed(id) => return false,
            Some(Step::Retire(id) | Step::Expire(id)) => self.adopt(ours.retire(id, now).unwrap()),
        }
        true
    }

    fn is_needed(&self, id: AuthorityId) -> bool {
        self.ours.needs(self.ours.find(id).unwrap()).iter().any(|need| {
            self.live().any(|leaf| {
                leaf.authority == need.authority && leaf.generation < need.before_generation
            })
        })
    }

    fn prepare(&mut self, next: Authority) {
        if let Ok(prepared) = self.ours.prepare(next, false, self.now) {
            self.bundle_at_prepare = Some(self.ours.bundle());
            self.adopt(prepared);
        }
    }

    fn switch(&mut self) {
        self.stale_bundle = self.bundle_at_prepare.take();
        self.adopt(self.ours.switch(self.now).unwrap());
    }

    fn adopt(&mut self, next: Authorities) {
        assert!(next.includes(&self.ours), "no change may look like a step back");
        let changed = next.bundle() != self.ours.bundle();
        assert!(next.is_sound());
        assert_eq!(next.generation, self.ours.generation + u64::from(changed));
        self.published &= !changed;
        self.ours = next;
        let active = self.ours.active();
        if self.now < active.not_after() && self.forgeries.iter().all(|(id, _)| *id != active.id) {
            let forged = issue(&self.ours, self.now, 1000);
            verify(&forged, self.ours.bundle().certificates(), None, self.now)
                .expect("until found out");
            self.forgeries.push((active.id, forged));
        }
    }

    fn issue(&mut self, days: i32) {
        let (chain, active) = (issue(&self.ours, self.now, days), self.ours.active());
        assert!(chain.len() <= 1 + MAX_INTERMEDIATES);
        let previous = active.predecessor.and_then(|id| self.ours.find(id));
        if let Some(stale) = &self.stale_bundle
            && previous.is_some_and(Authority::is_ours)
        {
            verify(&chain, stale.certificates(), None, self.now).expect("the bundle before");
        }
        self.leaves.push(Issued { chain, authority: active.id, generation: self.ours.generation });
    }

    /// Unexpired leaves, but for those that a compromise has knowingly given up.
    fn live(&self) -> impl Iterator<Item = &Issued> {
        self.leaves.iter().filter(|leaf| {
            self.now < leaf.chain[0].not_after()
                && self.ours.find(leaf.authority).unwrap().state != AuthorityState::Compromised
        })
    }

    fn check(&self) {
        let bundle = self.ours.bundle();
        assert!(self.now < self.ours.active().not_after());
        for leaf in self.live() {
            verify(&leaf.chain, bundle.certificates(), None, self.now).expect("today's bundle");
            // What GnuTLS cannot take: a certificate for a root that was retired while valid.
            for ca in &leaf.chain[1..] {
                let root = self.ours.find(ca.public_key().id().into()).unwrap();
                assert!(root.state != AuthorityState::Retired || root.not_after() <= self.now);
            }
        }
        // A thief's chain holds the cross-certificates that were public when the key signed.
        for (id, forged) in self.forgeries.iter().filter(|(id, _)| self.leaked.contains(id)) {
            let then = forged[0].not_before() + BACKDATE;
            assert!(verify(forged, bundle.certificates(), None, then).is_err(), "a path to {id}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_events_breaks_a_live_leaf_or_trusts_a_leaked_key(events in events()) {
        let mut world = World::new();
        for event in events {
            world.apply(event);
            world.check();
        }
    }

    #[test]
    fn two_histories_merge_into_one_that_undoes_neither(
        (shared, left, right) in (events(), events(), events()),
    ) {
        let mut base = World::new();
        shared.into_iter().take(10).for_each(|event| base.apply(event));
        let [left, right] = [left, right].map(|events| {
            let mut world = base.clone();
            events.into_iter().take(10).for_each(|event| world.apply(event));
            world
        });
        let now = left.now.max(right.now);
        let merged = left.ours.merge(&right.ours, root(now, 300), now).unwrap();
        prop_assert!(merged.is_sound());
        for World { ours, .. } in [left, right] {
            prop_assert!(merged.includes(&ours));
            prop_assert!(ours.dropped_keys().into_iter().all(|key| !merged.trusts(key)));
            prop_assert!(!merged.has_root_missing_from(merged.bundle().certificates(), merged.generation));
        }
    }
}
