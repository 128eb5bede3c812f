//! A child's request for an intermediate, on its way to the one path to a signature.

use std::sync::Arc;

use super::{Answer, Children, FamilyError, Report, Versions, roster::Child};
use crate::{
    ca::{
        Error, KeySource, Operation, Order, Session, State,
        roots::{Edit, Editor, Rotations},
        state::ATTEMPTS,
    },
    pki::{Certificate, ChildProfile, Csr},
    policy::{Caller, Principal, Token},
    store::{Record, StoreError},
};

impl Children {
    pub(super) async fn certify(
        &self,
        session: &Session,
        report: &Report,
        csr: &Csr,
    ) -> Result<Answer, Error> {
        for _ in 0..ATTEMPTS {
            match self.try_certify(session, report, csr).await {
                Err(Error::Store(StoreError::Conflict)) => {
                    self.roster.reload(&session.caller().principal.to_string()).await?;
                }
                Err(Error::Store(StoreError::Stale)) => {}
                outcome => return outcome,
            }
        }
        Err(StoreError::Stale.into())
    }

    async fn try_certify(
        &self,
        session: &Session,
        report: &Report,
        csr: &Csr,
    ) -> Result<Answer, Error> {
        let Rotations { admission, editor, settings, .. } = &self.rotations;
        let state = editor.cache.state();
        let checks = async {
            let (token, profile) = self.token_of(session).await?;
            let known = self.roster.entry(&token);
            if let Some(intermediate) = self.signed_lately(&state, &known, &profile, csr).await? {
                return Ok((token, profile, Next::Repeat(intermediate)));
            }
            let child = self.after(report, &known);
            if child.is_err() {
                // So that the status shows the second CA.
                let _ = self.take_report(session, &token, report).await;
            }
            let child = child?;
            self.make_way_for(&token).await?;
            Ok((token, profile, Next::Sign(child.into())))
        };
        let (token, profile, next) = admission.run(session, Operation::SyncChild, checks).await?;
        let (state, intermediate) = match next {
            Next::Repeat(intermediate) => (state, intermediate),
            Next::Sign(child) => {
                let token = Arc::new(token.clone());
                let owner = token.clone();
                let holding =
                    move |record: &Record| child.holding(&owner, record).saved(&owner.name);
                let stored = holding.clone();
                let order = Order {
                    child: Some(token.clone()),
                    lifetime: Some(settings.subordinate_lifetime),
                    reason: "a child's intermediate".into(),
                    documents: Some(Arc::new(move |record| vec![stored(record).1])),
                    ..Order::new(Vec::new(), KeySource::Proven(csr.public_key().clone()))
                };
                let issued = self.issuance.fulfil(session, &order, Operation::IssueChild).await?;
                self.roster.keep(&token.name, holding(&issued.certificate.record).0);
                (issued.state, issued.certificate.record.certificate)
            }
        };
        let terms = self.terms(&state, &token, &profile, &Versions::default()).await?;
        Ok(Answer { intermediate: Some(intermediate), ..terms })
    }

    /// For a request whose answer was lost, or that another replica of the child has sent too.
    async fn signed_lately(
        &self,
        state: &State,
        child: &Child,
        profile: &ChildProfile,
        csr: &Csr,
    ) -> Result<Option<Certificate>, Error> {
        let Ok(serial) = child.newest.parse() else { return Ok(None) };
        let Editor { signing, clock, .. } = &self.rotations.editor;
        let now = clock.now();
        let active = state.authorities.active();
        let extensions = profile.extensions(&signing.urls(active))?;
        let fits = |Record { certificate, revocation, issued_at, .. }: &Record| {
            certificate.public_key() == csr.public_key()
                && revocation.is_none()
                && !state.authorities.is_stalled(now)
                && certificate.is_signed_by(&active.certificate)
                && certificate.has_extensions(&extensions)
                && now.duration_since(*issued_at) < certificate.not_after().duration_since(now) / 20
        };
        let record = self.revocations.journal.store.certificate(serial).await?;
        Ok(record.filter(fits).map(|record| record.certificate))
    }

    /// Checks the token against the other CAs', and notes that the active authority has children.
    async fn make_way_for(&self, token: &Token) -> Result<(), Error> {
        let Rotations { editor, settings, .. } = &self.rotations;
        if settings.has_parent {
            return Err(FamilyError::Grandchildren.into());
        }
        // Two replicas may have made two tokens at once, or --trust-domain may have changed.
        let tokens = editor.cache.tokens();
        let older = tokens.tokens.live.iter().filter(|it| it.created_at <= token.created_at);
        settings.policy.check_domains(token, older)?;
        let ours = &editor.cache.state().authorities;
        if ours.family.signers.contains(&ours.active().id) {
            return Ok(());
        }
        let actor = Caller::system(Principal::Rotation);
        let edited = editor.apply(Edit::by(&actor), |ours, draft| {
            draft.is_bookkeeping = draft.next.family.signers.insert(ours.active().id);
            Ok(())
        });
        edited.await.map(drop)
    }
}

enum Next {
    Repeat(Certificate),
    Sign(Arc<Child>),
}
