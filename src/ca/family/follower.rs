//! A child's side: it reports, takes up its parent's word, and gets each intermediate in time.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Answer, FamilyError, Question, Report, Versions};
use crate::{
    ca::{
        Error, FirstIssuer, Founding, Import, Successor,
        roots::{Draft, Edit, Editor, Rotations, check_endpoint},
        state::rights_of,
    },
    pki::{Bundle, Crl, chain_pem},
    policy::{Caller, Principal},
    rotation::{Authorities, Authority, AuthorityState, JwtKeys, SigningRequest, Targets},
};

/// How often it looks whether its targets hold a new bundle.
const TICK: Duration = Duration::from_millis(250);

pub struct Follower {
    rotations: Rotations,
    contact: Mutex<Contact>,
}

/// This process's own, since it started.
#[derive(Clone, Default)]
pub struct Contact {
    pub answered_at: Option<Timestamp>,
    /// Why the last exchange did not do all that it should.
    pub failure: Option<String>,
    /// Whether only a person can mend that.
    pub is_cut_off: bool,
    pub interval: Option<Duration>,
    sent: Option<Report>,
    held: Versions,
}

impl Follower {
    pub(in crate::ca) fn new(rotations: Rotations) -> Self {
        Self { rotations, contact: Mutex::default() }
    }

    /// How an empty store begins under a parent.
    pub async fn first<F: Future<Output = Result<Answer, Error>>>(
        issuer: &FirstIssuer,
        founding: &mut Founding,
        ask: impl FnOnce(Question) -> F,
    ) -> Result<(), Error> {
        let csr = Some(issuer.pending.request.csr.clone());
        let answer = ask(Question { csr, ..Question::default() }).await?;
        founding.imported = Some(issuer.successor(&as_import(&answer)?).await?);
        founding.parent = Some((answer.parent, answer.leaks));
        Ok(())
    }

    /// One report, and all that follows from the answer.
    pub async fn exchange<F: Future<Output = Result<Answer, Error>>>(
        &self,
        ask: impl Fn(Question) -> F,
    ) -> Result<(), Error> {
        let outcome = self.try_exchange(ask).await;
        self.note(outcome.as_ref().err());
        outcome
    }

    /// Notes how the last attempt ended.
    pub fn note(&self, failure: Option<&Error>) {
        let mut contact = self.contact.lock();
        contact.is_cut_off = matches!(
            failure,
            Some(Error::Family(FamilyError::CutOff(_) | FamilyError::RootDropped))
        );
        let failure = failure.map(Error::to_string);
        if std::mem::replace(&mut contact.failure, failure.clone()) != failure {
            match &failure {
                Some(error) => {
                    tracing::warn!(error, "cannot follow the parent, and will try again")
                }
                None => tracing::info!("this CA follows its parent again"),
            }
        }
        if failure.is_some() {
            contact.held = Versions::default();
        }
    }

    pub fn contact(&self) -> Contact {
        self.contact.lock().clone()
    }

    /// Waits until there is something new to report.
    pub async fn until_news(&self) {
        let mut changes = self.rotations.editor.cache.watch();
        loop {
            let report = self.report().await;
            let pause = if report.generation == 0 { TICK } else { Duration::MAX };
            if self.contact.lock().sent != Some(report) {
                return;
            }
            let _ = timeout(pause, changes.changed()).await;
        }
    }

    async fn try_exchange<F: Future<Output = Result<Answer, Error>>>(
        &self,
        ask: impl Fn(Question) -> F,
    ) -> Result<(), Error> {
        let report = self.report().await;
        self.contact.lock().sent = Some(report.clone());
        let state = self.rotations.editor.cache.state();
        // Such a store may not be the CA's, and the status says so already.
        if state.halted.is_some() || state.frozen {
            return Ok(());
        }
        if state.authorities.has_children() {
            return Err(FamilyError::Grandchildren.into());
        }
        let mut question = Question { report, csr: None, held: self.contact().held };
        let answer = ask(question.clone()).await?;
        self.contact.lock().answered_at = Some(self.rotations.editor.clock.now());
        self.contact.lock().interval = Some(answer.interval);

        // A leaked root and its replacement come in one commit, so that open streams get both.
        let renewal = async {
            let Some(request) = self.request_after(&answer).await? else { return Ok(None) };
            question.csr = Some(request.csr);
            let answer = ask(question).await?;
            let successor = self.successor(&answer).await?;
            self.take_up(&answer, Some(&successor)).await.map(Some)
        };
        match Box::pin(renewal).await {
            Ok(Some(())) => Ok(()),
            other => self.take_up(&answer, None).await.and(other.map(drop)),
        }
    }

    async fn report(&self) -> Report {
        let Rotations { editor, planner, settings, .. } = &self.rotations;
        let state = editor.cache.state();
        let ours = &state.authorities;
        let published = planner.reports.best_known().await;
        let targets = Targets::of(published.as_ref(), settings.clustered);
        let now = editor.clock.now();
        let roots = ours.family.parent.as_ref().map(|parent| Bundle::new(parent.roots.clone()));
        let newest = ours.newest_from_parent();
        let serials = |is_wanted: &dyn Fn(&Authority) -> bool| {
            let all = ours.list.iter().rev().filter(|it| is_wanted(it)).map(|it| &it.certificate);
            let live = all.filter(|it| now < it.not_after() && it.is_child());
            live.filter_map(|it| it.serial()).take(Report::MAX_ITEMS).collect()
        };
        let mut jwt_keys = Vec::from_iter(ours.trusted_jwt_keys().map(|key| key.public.clone()));
        jwt_keys.drain(..jwt_keys.len().saturating_sub(Report::MAX_ITEMS));
        Report {
            own_id: ours.ca_id.clone(),
            bundle_sha256: roots.map(|it| it.sha256().into()).unwrap_or_default(),
            generation: ours.held_generation(targets).unwrap_or(0),
            issues_until: newest.map(Authority::not_after),
            whole_until: newest.and_then(|it| it.whole_until(settings.policy.max_lifetime)),
            jwt_keys,
            // One that was put aside when a cluster's CA was replaced still has leaves.
            ended: serials(&|it| it.has_ended() && ours.replaces.is_none()),
            leaked: serials(&|it| it.leaked),
        }
    }

    /// The request to have signed, if one is due. All replicas come to the same.
    async fn request_after(&self, answer: &Answer) -> Result<Option<SigningRequest>, Error> {
        let Editor { cache, clock, .. } = &self.rotations.editor;
        let now = clock.now();
        let followed =
            |ours: &Authorities| ours.follow(answer.parent.clone(), &answer.leaks, None, now);
        let ours = followed(&cache.state().authorities)?;
        if !self.is_due(&ours, answer, now) {
            return Ok(None);
        }
        let root = answer.issuer.last().ok_or(FamilyError::NothingSigned)?;
        if !ours.trusts(root.public_key().id().into()) {
            return Err(FamilyError::RootDropped.into());
        }
        let is_needed = |ours: &Authorities| {
            ours.requests.is_empty() && followed(ours).is_ok_and(|it| self.is_due(&it, answer, now))
        };
        if ours.requests.is_empty() {
            self.rotations
                .add_request(&Caller::system(Principal::Rotation), None, is_needed)
                .await?;
        }
        Ok(cache.state().authorities.requests.last().cloned())
    }

    fn is_due(&self, ours: &Authorities, answer: &Answer, now: Timestamp) -> bool {
        let active = ours.active();
        let is_revoked = || {
            let mut crls = ours.foreign_cas().filter_map(|(_, crl)| crl);
            crls.any(|crl| crl.revokes(&active.certificate))
        };
        let longest = self.rotations.settings.policy.max_lifetime;
        // Near the end of the parent's root, a new one would end no later.
        let could_last_longer = answer.issuer.iter().all(|ca| ca.not_after() > active.not_after());
        ours.prepared().is_none()
            && (ours.is_stalled(now)
                || !ours.requests.is_empty()
                || !answer.issuer.first().is_some_and(|ca| active.certificate.is_signed_by(ca))
                || !active.certificate.has_extensions(&answer.extensions)
                || is_revoked()
                || (could_last_longer && now >= active.renew_with_parent_at(longest)))
    }

    async fn successor(&self, answer: &Answer) -> Result<Successor, Error> {
        let Rotations { editor, settings, .. } = &self.rotations;
        let state = editor.cache.state();
        let ours = &state.authorities;
        let now = editor.clock.now();
        let import = as_import(answer)?;
        let successor =
            Successor::read(&import, &state.keys, &ours.requests, &editor.signing, now).await?;
        let next = successor.authority(now);
        let lost_names = check_endpoint(&next, &settings.policy.endpoint_names)?;
        // A child must obey narrower patterns. A CA that is joining can wait for wider ones.
        if !ours.is_stalled(now) && !ours.active().certificate.is_child() {
            let is_lost = |name: &&_| {
                let name = std::slice::from_ref(*name);
                next.permitted(name).is_none() && ours.active().permitted(name).is_some()
            };
            if let Some(name) = settings.policy.server_names().find(is_lost) {
                return Err(FamilyError::LosesName(name.clone()).into());
            }
            let rights = rights_of(&answer.parent.patterns);
            let stranded = self.rotations.check_holders(&next, Some(&rights), false).await?;
            lost_names.iter().chain(&stranded).for_each(|warning| tracing::warn!("{warning}"));
        }
        Ok(successor)
    }

    async fn take_up(&self, answer: &Answer, successor: Option<&Successor>) -> Result<(), Error> {
        let actor = Caller::system(Principal::Rotation);
        let crls = crls_of(answer);
        let jwt_keys = answer.jwt_keys.as_deref().map(|all| {
            let mut others = JwtKeys::clone(all);
            others.retain(|domain, _| Some(domain) != answer.parent.patterns.trust_domain.as_ref());
            Arc::new(others)
        });
        let edit = Edit { key: successor.map(|it| &it.key), ..Edit::by(&actor) };
        let edited = self.rotations.editor.apply(edit, |ours, draft| {
            let next = successor.map(|it| it.authority(draft.now));
            draft.next = ours.follow(answer.parent.clone(), &answer.leaks, next, draft.now)?;
            if let Some(keys) = &jwt_keys {
                draft.next.family.jwt_keys = keys.clone();
            }
            let has_new_crls = !draft.next.keep_crls(&crls).is_empty();
            draft.is_bookkeeping = has_new_crls
                || draft.next.family != ours.family
                || draft.next.generation != ours.generation;
            note_changes(ours, draft);
            Ok(())
        });
        edited.await?;
        self.contact.lock().held = answer.versions.clone();
        Ok(())
    }
}

fn note_changes(before: &Authorities, draft: &mut Draft) {
    for Authority { id, state, .. } in draft.next.list.clone() {
        let (action, reason) = match state {
            _ if before.find(id).is_some_and(|known| known.state == state) => continue,
            AuthorityState::TrustOnly => ("import", "the parent's bundle has it"),
            AuthorityState::Prepared => ("import", "the parent has signed it"),
            AuthorityState::Active => ("switch", "the parent has dropped the root before it"),
            AuthorityState::Retired => ("retire", "the parent has retired its root"),
            AuthorityState::Compromised => {
                ("compromise", "it leads to a key that the parent dropped")
            }
            AuthorityState::Previous => continue,
        };
        draft.note(action, id, reason);
    }
}

fn as_import(answer: &Answer) -> Result<Import, Error> {
    let intermediate = answer.intermediate.as_ref().ok_or(FamilyError::NothingSigned)?;
    let certificates = intermediate.to_pem() + &chain_pem(&answer.issuer);
    Ok(Import { certificates: certificates.into(), ..Import::default() })
}

/// One that cannot be read must not hold a bundle back.
fn crls_of(answer: &Answer) -> Vec<Crl> {
    Crl::parse_all(answer.crls_pem.as_bytes()).unwrap_or_default()
}
