//! A parent's side: it answers a child, and tells it what to trust.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Answer, Question, Roster, Versions};
use crate::{
    ca::{
        Error, Issuance, Operation, Session, State,
        revocation::{CrlSets, Revocations},
        roots::{Editor, Rotations},
    },
    pki::{ChildProfile, Crl},
    policy::{PatternKind, Role, Token},
    rotation::{Authorities, JwtKeys, Leaks, Parent, Patterns},
};

pub struct Children {
    pub(in crate::ca) rotations: Rotations,
    pub(in crate::ca) issuance: Arc<Issuance>,
    pub(in crate::ca) roster: Arc<Roster>,
    pub(in crate::ca) revocations: Revocations,
    pub(in crate::ca) crl_sets: Arc<CrlSets>,
}

impl Children {
    pub async fn answer(&self, session: &Session, question: Question) -> Result<Answer, Error> {
        let Question { report, csr, held } = &question;
        if let Some(csr) = csr {
            return Box::pin(self.certify(session, report, csr)).await;
        }
        let work = async {
            let (token, profile) = self.token_of(session).await?;
            // A leaked root must leave the child even while nothing can be stored here.
            if let Err(error) = self.take_report(session, &token, report).await {
                tracing::debug!(child = token.name, %error, "its report was not stored");
            }
            self.terms(&self.rotations.editor.cache.state(), &token, &profile, held).await
        };
        self.rotations.admission.run(session, Operation::SyncChild, Box::pin(work)).await
    }

    /// The caller's token as it is now, and what an intermediate for that says.
    pub(super) async fn token_of(&self, session: &Session) -> Result<(Token, ChildProfile), Error> {
        let Rotations { editor, settings, .. } = &self.rotations;
        let caller = session.caller();
        let tokens = editor.cache.tokens();
        session.check().await?;
        let token = tokens.named(&caller.principal.to_string());
        let token = token.filter(|_| caller.role == Role::Subordinate);
        let found = token.and_then(|it| Some((it.clone(), settings.policy.child_profile(it)?)));
        found.ok_or_else(|| Error::role_missing(caller, Role::Subordinate))
    }

    pub(super) async fn terms(
        &self,
        state: &State,
        token: &Token,
        profile: &ChildProfile,
        held: &Versions,
    ) -> Result<Answer, Error> {
        let Editor { signing, clock, .. } = &self.rotations.editor;
        let ours = &state.authorities;
        let now = clock.now();
        let active = ours.active();
        // The child keeps the CRLs that it has, and its status says when they run out.
        let crls = self.crl_sets.get().await.ok();
        let crls = crls.filter(|it| it.version != held.crls && it.pem.len() <= Crl::MAX_BYTES);
        let versions = Versions {
            crls: crls.as_ref().map_or(&held.crls, |set| &set.version).clone(),
            jwt_keys: state.authorities_version,
        };
        Ok(Answer {
            parent: as_parent(state, token, now),
            leaks: Leaks {
                dropped: ours.dropped_keys(),
                allowed_again: ours.exceptions.iter().flat_map(|it| &it.keys).copied().collect(),
            },
            issuer: active.path().filter(|_| !ours.is_stalled(now)).cloned().collect(),
            extensions: profile.extensions(&signing.urls(active))?,
            intermediate: None,
            crls_pem: crls.map(|set| String::from_utf8_lossy(&set.pem).into()).unwrap_or_default(),
            jwt_keys: (versions.jwt_keys != held.jwt_keys).then(|| self.with_own_keys(ours).into()),
            versions,
            interval: self.roster.interval.unsigned_abs(),
        })
    }

    fn with_own_keys(&self, ours: &Authorities) -> JwtKeys {
        let mut all = JwtKeys::clone(&ours.family.jwt_keys);
        let own = Vec::from_iter(ours.trusted_jwt_keys().map(|key| key.public.clone()));
        let domain = self.rotations.settings.policy.trust_domain.as_ref();
        all.extend(domain.map(|domain| (domain.to_string(), own)));
        all
    }
}

fn as_parent(state: &State, token: &Token, now: Timestamp) -> Parent {
    Parent {
        ca_id: state.authorities.ca_id.clone(),
        restored_at: state.gap.map(|gap| gap.at),
        generation: state.authorities.generation,
        roots: state.bundle.certificates().to_vec(),
        bridges: state.authorities.bridges(now),
        patterns: Patterns {
            names: token.allowed(PatternKind::Name),
            uris: token.allowed(PatternKind::Uri),
            subjects: token.allowed(PatternKind::Subject),
            client_auth: token.rights.client_auth,
            trust_domain: token.trust_domain(),
        },
        ..Parent::default()
    }
}
