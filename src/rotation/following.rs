//! A child's authorities follow its parent's. The parent's roots are trust-only entries, and each new
//! intermediate takes over by an ordinary rotation.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    Authorities, Authority, AuthorityState, ChangeError, Exception, Leaks, Life, Parent, Targets,
    key_of,
};
use crate::pki::Certificate;

impl Authorities {
    /// Takes up the parent's word, and prepares `next`. That signs at once only if nothing else can.
    pub fn follow(
        &self,
        mut parent: Parent,
        leaks: &Leaks,
        next: Option<Authority>,
        now: Timestamp,
    ) -> Result<Self, ChangeError> {
        let known = self.family.parent.as_deref().filter(|it| it.ca_id == parent.ca_id);
        // Generations count within one history. A leak must end here even if that went back unnoticed.
        let is_readmitted = |key: &_| self.exceptions.iter().any(|it| it.keys.contains(key));
        let has_new_leak = leaks.dropped.iter().any(|key| self.trusts(*key) && !is_readmitted(key));
        // The time of a restore alone refuses nothing, since a clock may have been wrong.
        let is_later = |it: &&Parent| {
            it.generation > parent.generation && it.restored_at >= parent.restored_at
        };
        if let Some(known) = known.filter(is_later).filter(|_| !has_new_leak) {
            return Err(ChangeError::ParentBehind {
                said: parent.generation,
                held: known.generation,
            });
        }
        let unchanged =
            known.filter(|it| it.generation == parent.generation && it.roots == parent.roots);
        // A switch adds a cross-certificate within a generation, and a replica may not know of it yet.
        if let Some(known) = unchanged.filter(|it| it.bridges.len() > parent.bridges.len()) {
            parent.bridges.clone_from(&known.bridges);
        }
        let mut state = self.without(leaks, now)?;
        state.readmit(&parent.roots, leaks, now);
        state = state.change(|state| {
            state.mirror(known.map_or(&[], |it| &it.roots), &parent.roots, now)?;
            state.family.parent = Some(parent.clone().into());
            Ok(())
        })?;
        let is_welcome = |it: &Authority| state.prepared().is_none() && state.find(it.id).is_none();
        if let Some(next) = next.filter(is_welcome) {
            state = state.prepare(next, true, now)?;
        }
        state = state.without_stranded(now)?;
        parent.taken_in = unchanged.map_or(state.generation, |it| it.taken_in);
        parent.taken_at = unchanged.map_or(now, |it| it.taken_at);
        state.family.parent = Some(parent.into());
        Ok(state)
    }

    /// The parent's generation, once every target holds its roots.
    pub fn held_generation(&self, targets: Targets) -> Option<u64> {
        let parent = self.family.parent.as_ref()?;
        targets.hold(parent.taken_in, parent.taken_at).then_some(parent.generation)
    }

    /// The intermediate that signs or is about to, if a parent has signed it.
    pub fn newest_from_parent(&self) -> Option<&Authority> {
        let newest = self.prepared().unwrap_or(self.active());
        Some(newest).filter(|it| it.is_ours() && it.certificate.is_child())
    }

    fn without(&self, leaks: &Leaks, now: Timestamp) -> Result<Self, ChangeError> {
        let marked = self.change(|state| {
            for authority in &mut state.list {
                if authority.state != AuthorityState::Compromised
                    && authority.certificates().any(|ca| leaks.dropped.contains(&key_of(ca)))
                {
                    authority.enter(AuthorityState::Compromised, now);
                }
            }
            Ok(())
        })?;
        marked.compromise(&[], None, now)
    }

    /// Follows the parent's exceptions, unless a key has leaked here that it has not dealt with.
    fn readmit(&mut self, roots: &[Certificate], leaks: &Leaks, now: Timestamp) {
        let is_dealt_with = |it: &Authority| {
            !it.leaked || it.certificates().any(|ca| leaks.dropped.contains(&key_of(ca)))
        };
        for root in roots.iter().filter(|it| leaks.allowed_again.contains(&key_of(it))) {
            let despite = BTreeSet::from_iter(self.taints(root).map(|it| it.id));
            if !despite.is_empty() && self.taints(root).all(is_dealt_with) {
                self.generation += 1;
                let keys = [key_of(root)].into();
                let generation = self.generation;
                self.exceptions.push(Exception { keys, despite, until: now, generation });
            }
        }
    }

    fn mirror(
        &mut self,
        before: &[Certificate],
        roots: &[Certificate],
        now: Timestamp,
    ) -> Result<(), ChangeError> {
        let has = |list: &[Certificate], id| list.iter().any(|root| key_of(root) == id);
        for entry in self.list.iter_mut().filter(|it| it.state == AuthorityState::TrustOnly) {
            if has(before, entry.id) && !has(roots, entry.id) {
                entry.enter(AuthorityState::Retired, now);
            }
        }
        for root in roots {
            let id = key_of(root);
            let same_key = roots.iter().filter(|it| key_of(it) == id).cloned().collect();
            let Some(entry) = Authority::trusting(same_key, now) else { continue };
            match self.find(id).map(|known| (known.is_ours(), known.has_ended())) {
                Some((true, _)) => {}
                Some((false, false)) => {
                    let known = self.find_mut(id)?;
                    known.certificate = entry.certificate;
                    known.anchors = entry.anchors;
                }
                _ if entry.not_after() <= now || self.is_compromised(root) => {}
                _ => self.admit(entry)?,
            }
        }
        Ok(())
    }

    /// No other cluster accepts an intermediate whose root the parent has retired.
    fn without_stranded(mut self, now: Timestamp) -> Result<Self, ChangeError> {
        let is_stranded = |it: &&Authority| {
            let root = key_of(it.root());
            let is_parents = |parent: &Parent| parent.roots.iter().any(|it| key_of(it) == root);
            it.is_ours()
                && self.find(root).is_some_and(Authority::has_ended)
                && !self.family.parent.as_deref().is_some_and(is_parents)
                && it.certificate.is_child()
        };
        let stranded = Vec::from_iter(self.list.iter().filter(is_stranded).map(|it| it.id));
        let has_way_out = self.prepared().is_some_and(|next| !stranded.contains(&next.id));
        if has_way_out && (self.is_vacant() || stranded.contains(&self.active().id)) {
            self = self.switch(None, now)?;
        }
        for id in stranded {
            if self.signer().is_none_or(|signer| signer.id != id) {
                self = self.retire(id, now)?;
            }
        }
        Ok(self)
    }
}

impl Authority {
    /// When a child asks for the next intermediate: halfway to the time from which a leaf of the
    /// `longest` lifetime would be cut short, or halfway through its life if that is hopeless.
    pub fn renew_with_parent_at(&self, longest: SignedDuration) -> Timestamp {
        let life = Life::new(&self.certificate, self.not_after());
        match self.outlasts(longest) {
            true => Life { end: life.end - longest, ..life }.at(0.5),
            false => life.at(0.5),
        }
    }

    /// From then on, a leaf of the `longest` lifetime is cut short.
    pub fn whole_until(&self, longest: SignedDuration) -> Option<Timestamp> {
        self.not_after().checked_sub(longest).ok()
    }

    /// Whether renewals can keep leaves of this lifetime whole, and still be rare.
    pub fn outlasts(&self, longest: SignedDuration) -> bool {
        let life = Life::new(&self.certificate, self.not_after());
        life.end.duration_since(life.at(0.1)) >= longest
    }
}
