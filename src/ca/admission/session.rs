use std::sync::Arc;

use jiff::Timestamp;

use super::{Enrolment, Permit, Proof};
use crate::{
    ca::Error,
    pki::Identity,
    policy::{Caller, Member, Pattern, Payer, Role, TokenId},
};

/// A caller that has been admitted. Every use case takes one, and only admission makes one.
#[derive(Clone)]
pub struct Session {
    pub(super) caller: Caller,
    /// `None` if a delegate acts for the caller.
    pub(super) proof: Option<Arc<dyn Proof>>,
    /// Its share of the work under way, until the last clone is dropped.
    pub permit: Arc<Permit>,
}

impl Session {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The same, allowed names to which the way in has seen the caller prove its right.
    pub fn allowing(&self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        Self { caller: self.caller.clone().allowing(patterns), ..self.clone() }
    }

    /// Whether it is a machine's, which can only join or renew.
    pub fn is_enrolment(&self) -> bool {
        self.enrolment().is_some()
    }

    pub(in crate::ca) fn enrolment(&self) -> Option<&Enrolment> {
        self.proof.as_ref()?.enrolment()
    }

    /// The same, for one that its token has let in and now pays for.
    pub(in crate::ca) fn of_member(&self, member: Member) -> Self {
        let mut session = self.clone();
        session.caller.member = Some(member);
        session.caller.payer = Payer::of(&self.caller.principal);
        session
    }

    pub(in crate::ca) fn token_id(&self) -> Option<TokenId> {
        self.proof.as_ref()?.token_id()
    }

    /// See [`Proof::check`].
    pub(in crate::ca) async fn check(&self) -> Result<(), Error> {
        let Some(proof) = &self.proof else { return Ok(()) };
        proof.check().await
    }

    /// See [`Proof::refresh`].
    pub async fn refresh(&mut self) -> Result<Option<Timestamp>, Error> {
        let Some(proof) = &self.proof else { return Ok(None) };
        proof.refresh(&mut self.caller).await
    }

    /// The caller with its rights to `wanted`, if those have to be looked up.
    pub(in crate::ca) async fn entitled(&self, wanted: &Identity) -> Result<Option<Caller>, Error> {
        let proof = self.proof.as_ref().filter(|_| self.caller.role != Role::Admin);
        let Some(proof) = proof else { return Ok(None) };
        Ok(proof.rights(wanted).await?.map(|rights| self.caller.clone().with(&rights)))
    }
}
