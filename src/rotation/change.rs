//! The changes of a rotation. Each returns the next state, to be committed before it is used.

use jiff::Timestamp;

use super::{Authorities, Authority, AuthorityState, Cross, Timeline};
use crate::pki::{AuthorityId, Certificate, MAX_INTERMEDIATES};

/// Half of what a ConfigMap holds, and hundreds of roots.
const MAX_BUNDLE_BYTES: usize = 512 * 1024;

/// Retries come soon, so only the latest request ids of an authority are kept.
const REMEMBERED_REQUESTS: usize = 16;

impl Authorities {
    pub fn found(ca_id: String, mut first: Authority, now: Timestamp) -> Self {
        first.activate(now);
        first.prepared_generation = 1;
        Self {
            ca_id,
            generation: 1,
            replaces: None,
            list: vec![first],
            banned: Default::default(),
            exceptions: Vec::new(),
            requests: Vec::new(),
            timeline: Timeline::starting(now),
            foreign_crls: Default::default(),
            jwt_keys: Vec::new(),
            family: Default::default(),
        }
    }

    /// Adds `next` to the bundle. Unless forced, its chains must reach the oldest trusted root.
    pub fn prepare(
        &self,
        next: Authority,
        force: bool,
        now: Timestamp,
    ) -> Result<Self, ChangeError> {
        if let Some(prepared) = self.prepared() {
            return Err(ChangeError::UnderWay(prepared.id));
        }
        if !force && self.intermediates_after(&next, now) > MAX_INTERMEDIATES {
            return Err(ChangeError::ChainTooLong);
        }
        if !force && self.has_children() && !next.has_room_for(1) {
            return Err(ChangeError::NoRoomForChildren);
        }
        let predecessor = Some(self.active().id);
        self.change(|state| state.admit(Authority { predecessor, ..next }))
    }

    pub fn confirm(&self, now: Timestamp) -> Result<Self, ChangeError> {
        self.change(|state| {
            state.prepared_mut()?.confirmed_at = Some(now);
            Ok(())
        })
    }

    /// The root that the active authority must cross-sign before [`Self::switch`], if any.
    pub fn root_to_cross_sign(&self, now: Timestamp) -> Option<&Certificate> {
        let next = self.prepared()?;
        (self.sibling_of(next).is_none() && self.can_cross_sign(next, now)).then(|| next.root())
    }

    /// Makes the prepared authority sign. `cross` is the certificate for [`Self::root_to_cross_sign`].
    pub fn switch(&self, cross: Option<Certificate>, now: Timestamp) -> Result<Self, ChangeError> {
        let active = self.active();
        let next = self.prepared().ok_or(ChangeError::NonePrepared)?;
        let cross = match self.sibling_of(next) {
            Some(sibling) => sibling.cross.clone(),
            None => cross.map(|certificate| Cross {
                signer: active.id,
                certificate,
                replaced: Vec::new(),
            }),
        };
        self.change(|state| {
            if !self.is_vacant() {
                state.find_mut(active.id)?.enter(AuthorityState::Previous, now);
            }
            let next = state.prepared_mut()?;
            next.cross = cross;
            next.activate(now);
            // The way out for a CA that was founded by a clock that was ahead.
            if state.timeline.leap.is_none() {
                state.timeline.seen = state.timeline.seen.min(now);
            }
            Ok(())
        })
    }

    /// Takes any authority but the active one out of the bundle.
    pub fn retire(&self, id: AuthorityId, now: Timestamp) -> Result<Self, ChangeError> {
        self.change(|state| {
            let retiring = state.find_mut(id)?;
            if retiring.state == AuthorityState::Active {
                return Err(ChangeError::Active(id));
            }
            if !retiring.has_ended() {
                retiring.enter(AuthorityState::Retired, now);
            }
            Ok(())
        })
    }

    /// The leaves that stop verifying somewhere if `retiring` retires.
    ///
    /// Beside its own, those are leaves whose chains hold both a certificate for it and one
    /// signed by it. GnuTLS rejects such a chain once the root is gone.
    pub fn dependent_leaves(&self, retiring: &Authority) -> Vec<LeafFilter> {
        let mut filters = vec![LeafFilter::all_of(retiring.id)];
        if let Some(signer) = retiring.cross.as_ref().and_then(|cross| self.find(cross.signer)) {
            let before_generation = signer.ended_generation.unwrap_or(u64::MAX);
            let later = self.list.iter().skip_while(|other| other.id != retiring.id).skip(1);
            let later = later.filter(|later| later.is_ours() && later.cross.is_some());
            filters
                .extend(later.map(|later| LeafFilter { authority: later.id, before_generation }));
        }
        filters
    }

    /// The authority that an earlier request with this id led to.
    pub fn requested(&self, request_id: &str) -> Option<&Authority> {
        self.list.iter().find(|authority| authority.request_ids.iter().any(|id| id == request_id))
    }

    pub fn remember(&mut self, id: AuthorityId, request_id: &str) -> Result<(), ChangeError> {
        if !request_id.is_empty() && self.requested(request_id).is_none() {
            let ids = &mut self.find_mut(id)?.request_ids;
            ids.insert(0, request_id.to_owned());
            ids.truncate(REMEMBERED_REQUESTS);
        }
        Ok(())
    }

    /// Applies `edit` to a copy, and numbers the result.
    pub(super) fn change(
        &self,
        edit: impl FnOnce(&mut Self) -> Result<(), ChangeError>,
    ) -> Result<Self, ChangeError> {
        let mut next = self.clone();
        edit(&mut next)?;
        let before = self.bundle();
        let after = next.bundle();
        if after.pem().len() > MAX_BUNDLE_BYTES.max(before.pem().len()) {
            return Err(ChangeError::BundleTooLarge);
        }
        next.generation = next.generation.saturating_add(u64::from(after != before));
        for authority in &mut next.list {
            if authority.prepared_generation == 0 {
                authority.prepared_generation = next.generation;
            }
            if authority.has_ended() {
                authority.ended_generation.get_or_insert(next.generation);
            }
        }
        Ok(next)
    }

    pub(super) fn find_mut(&mut self, id: AuthorityId) -> Result<&mut Authority, ChangeError> {
        self.list.iter_mut().find(|authority| authority.id == id).ok_or(ChangeError::Unknown(id))
    }

    pub(super) fn prepared_mut(&mut self) -> Result<&mut Authority, ChangeError> {
        let id = self.prepared().ok_or(ChangeError::NonePrepared)?.id;
        self.find_mut(id)
    }
}

impl Authority {
    pub(super) fn activate(&mut self, now: Timestamp) {
        self.enter(AuthorityState::Active, now);
        self.activated_at = Some(now);
    }
}

/// The live leaves of `authority` that were issued before a bundle generation.
#[derive(Clone, Copy, Debug)]
pub struct LeafFilter {
    pub authority: AuthorityId,
    pub before_generation: u64,
}

impl LeafFilter {
    pub fn all_of(authority: AuthorityId) -> Self {
        Self { authority, before_generation: u64::MAX }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChangeError {
    #[error("there is no authority {0}")]
    Unknown(AuthorityId),
    #[error("there is no pending request {0}")]
    NoRequest(AuthorityId),
    #[error("{0} requests are pending: drop some with `service-ca csr --drop ID`")]
    TooManyRequests(usize),
    #[error("no rotation is waiting to switch")]
    NonePrepared,
    #[error("a rotation to {0} is under way: let it switch, or abort it")]
    UnderWay(AuthorityId),
    #[error("{0} is the active authority: rotate first")]
    Active(AuthorityId),
    #[error(
        "chains would need more than {MAX_INTERMEDIATES} intermediates to reach the oldest \
         trusted root: retire that root first, or force the rotation and let its last clients \
         break"
    )]
    ChainTooLong,
    #[error("a limit on the path's length leaves no room for the intermediate of a child")]
    NoRoomForChildren,
    #[error(
        "the parent's bundle of generation {said} is older than that of {held}, which is held \
         already: the parent lags behind its replicas, or its store was put back without `restore`"
    )]
    ParentBehind { said: u64, held: u64 },
    #[error("the bundle would be larger than {} KiB", MAX_BUNDLE_BYTES / 1024)]
    BundleTooLarge,
    #[error("{subject:?} is compromised, or leads to a key that is, and is never trusted again")]
    Compromised { subject: String },
    #[error("{subject:?} was dropped because it leads to a compromised key")]
    Dropped { subject: String },
    #[error(
        "{ca:?} signed {subject:?} (serial {serial}), which is or leads to a compromised key: \
         revoke that certificate at {ca:?}"
    )]
    NotRevoked { ca: String, subject: String, serial: String },
    #[error("the key of {id} is already here, in the state {state}: a new CA needs a new key")]
    Known { id: AuthorityId, state: AuthorityState },
}
