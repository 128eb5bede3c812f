//! Leaked keys.

use jiff::Timestamp;

use super::{Authorities, Authority, AuthorityState, ChangeError};
use crate::pki::{AuthorityId, Certificate};

impl Authorities {
    /// Drops the leaked authorities, and every root that leads to one: cross-certificates and
    /// chains are public, so trusting such a root is trusting the leaked key.
    ///
    /// If the active authority goes, the prepared one signs at once, and failing that `spare`.
    pub fn compromise(
        &self,
        leaked: &[AuthorityId],
        spare: Authority,
        now: Timestamp,
    ) -> Result<Self, ChangeError> {
        self.change(|state| {
            let mut found = leaked.to_vec();
            while !found.is_empty() {
                for id in found {
                    let authority = state.find_mut(id)?;
                    if authority.state != AuthorityState::Compromised {
                        authority.enter(AuthorityState::Compromised, now);
                    }
                }
                let exposed = state.list.iter().filter(|other| state.is_exposed(other));
                found = exposed.map(|exposed| exposed.id).collect();
            }
            if state.in_state(AuthorityState::Active).next().is_none() {
                if state.prepared().is_none() {
                    state.admit(Authority { predecessor: Some(self.active().id), ..spare })?;
                }
                state.prepared_mut()?.activate(now);
            }
            Ok(())
        })
    }

    /// The filter for every bundle that is published, whatever its sources.
    pub fn without_compromised(&self, certificates: &[Certificate]) -> Vec<Certificate> {
        certificates.iter().filter(|root| !self.is_compromised(root)).cloned().collect()
    }

    /// Whether `ca` has a compromised authority's key, or has signed a certificate of one.
    pub(super) fn is_compromised(&self, ca: &Certificate) -> bool {
        self.in_state(AuthorityState::Compromised).any(|leaked| {
            let cross = leaked.cross.iter().map(|cross| &cross.certificate);
            leaked.holds_key_of(ca)
                || leaked.certificates().chain(cross).any(|own| own.is_signed_by(ca))
        })
    }

    fn is_exposed(&self, authority: &Authority) -> bool {
        authority.state != AuthorityState::Compromised
            && authority.certificates().any(|own| self.is_compromised(own))
    }
}
