//! The life cycle of the roots: prepare, confirm, switch, reissue, retire.
//!
//! Pure: the state, the time and what the cluster holds go in, the next step or state comes out.

mod authority;
mod chain;
mod change;
mod compromise;
mod exception;
mod import;
mod merge;
mod publication;
mod renewal;
mod step;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

pub use self::{
    authority::{Authority, AuthorityState, Cross},
    chain::{MAX_INTERMEDIATES, Objection},
    change::{ChangeError, Need},
    exception::Exception,
    publication::{KindReport, Lagging, Publication},
    renewal::{Renewal, RenewalReason},
    step::{Phase, Step, Targets},
};
use crate::pki::{AuthorityId, BACKDATE, Bundle, Certificate};

/// Every authority that the CA has had, oldest first. Exactly one is active.
#[derive(Clone, Debug)]
pub struct Authorities {
    pub ca_id: String,
    /// Rises when the bundle's content changes. Only a repair or an exception raises it otherwise.
    pub generation: u64,
    /// The hash of the cluster's bundle that this CA was told to replace.
    pub replaces: Option<String>,
    pub list: Vec<Authority>,
    /// Keys that only the cluster remembers as dropped. They are treated like leaked ones.
    pub banned: BTreeSet<AuthorityId>,
    pub exceptions: Vec<Exception>,
}

impl Authorities {
    #[expect(clippy::expect_used, reason = "every change keeps one active, and loading checks it")]
    pub fn active(&self) -> &Authority {
        self.in_state(AuthorityState::Active).next().expect("an active authority")
    }

    pub fn prepared(&self) -> Option<&Authority> {
        self.in_state(AuthorityState::Prepared).next()
    }

    pub fn find(&self, id: AuthorityId) -> Option<&Authority> {
        self.list.iter().find(|authority| authority.id == id)
    }

    pub fn in_state(&self, state: AuthorityState) -> impl Iterator<Item = &Authority> {
        self.list.iter().filter(move |authority| authority.state == state)
    }

    /// The intermediate whose expiry made the active root take over, if nobody has acted since.
    pub fn lapsed_intermediate(&self) -> Option<&Authority> {
        let active = self.active();
        let before = self.find(active.predecessor?)?;
        (before.is_intermediate() && before.not_after() <= active.prepared_at).then_some(before)
    }

    /// Whether the rule that [`Self::active`] relies on holds.
    pub fn is_sound(&self) -> bool {
        self.in_state(AuthorityState::Active).count() == 1 && self.active().issuer.is_some()
    }

    /// The roots to trust. The one that every chain leads to stands first, for clients that read
    /// only one certificate.
    pub fn bundle(&self) -> Bundle {
        let ours = self.list.iter().filter(|authority| authority.is_ours());
        let trusted = ours.chain(self.in_state(AuthorityState::TrustOnly));
        Bundle::new(trusted.flat_map(|authority| authority.anchors.iter().cloned()))
    }
}

/// The id that an authority with this certificate's key has.
fn key_of(certificate: &Certificate) -> AuthorityId {
    certificate.public_key().id().into()
}

/// The waits of a rotation.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub propagation_delay: SignedDuration,
    pub publish_timeout: SignedDuration,
    pub overlap: SignedDuration,
}

impl Schedule {
    /// The time after a switch over which managed leaves are reissued. It ends well before the
    /// old root can retire.
    pub fn reissue_window(&self) -> SignedDuration {
        self.propagation_delay.min(self.overlap / 2)
    }
}

/// A certificate's life from when it was signed, which is after its backdated start.
#[derive(Clone, Copy)]
struct Life {
    start: Timestamp,
    end: Timestamp,
}

impl Life {
    fn new(certificate: &Certificate, end: Timestamp) -> Self {
        let signed = certificate.not_before().checked_add(BACKDATE).unwrap_or(end);
        Self { start: signed.min(end), end }
    }

    /// The instant at `fraction`, which lies between 0 and 1.
    fn at(self, fraction: f64) -> Timestamp {
        let passed = self.end.duration_since(self.start).mul_f64(fraction);
        self.start.checked_add(passed).unwrap_or(self.end)
    }
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
