//! Every CRL that a verifier of our bundle needs, now and after each change.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::{Crls, Keepers, findings, keepers::Registration};
use crate::{
    ca::{Error, ErrorKind, Session, State, StateCache},
    pki::{AuthorityId, crl_pem, sha256},
};

/// Each new set has servers reload, so revocations that come together share one.
const PACE: Duration = Duration::from_secs(1);
/// How often an idle stream asks whether its caller still counts.
const REVIEW_EVERY: Duration = Duration::from_secs(5);
const DAY_SECONDS: i64 = 86_400;

pub struct CrlSets {
    crls: Arc<Crls>,
    cache: Arc<StateCache>,
    keepers: Arc<Keepers>,
    /// With the lists that it was made of.
    latest: Mutex<Option<(Vec<Bytes>, Arc<CrlSet>)>>,
    /// Kept up to date while anyone watches.
    version: watch::Sender<String>,
}

pub struct CrlSet {
    pub pem: Bytes,
    /// Changes with what the lists say, and once a day. Replicas sign apart, and agree on this.
    pub version: String,
    /// Those of ours whose CRLs it has, with those of the CAs above them.
    pub authorities: Vec<AuthorityId>,
}

/// What a watcher has already.
pub struct HeldCrls {
    pub version: String,
    /// Those whose CRLs its verifier has loaded.
    pub authorities: Vec<AuthorityId>,
}

impl CrlSets {
    pub(in crate::ca) fn new(
        crls: Arc<Crls>,
        cache: Arc<StateCache>,
        keepers: Arc<Keepers>,
    ) -> Self {
        Self { crls, cache, keepers, latest: Mutex::default(), version: watch::Sender::default() }
    }

    /// Fails rather than leave one of ours out: a verifier is better off with the set that it has.
    pub async fn get(&self) -> Result<Arc<CrlSet>, Error> {
        loop {
            let state = self.cache.state();
            let outcome = self.of(&state).await;
            // One of its authorities may have retired while the others' lists were signed.
            if outcome.is_ok()
                || self.cache.state().authorities_version == state.authorities_version
            {
                return outcome;
            }
        }
    }

    async fn of(&self, state: &State) -> Result<Arc<CrlSet>, Error> {
        let ours = &state.unless_halted()?.authorities;
        let mut lists = Vec::new();
        let mut authorities = Vec::new();
        let mut content = Vec::new();
        for authority in ours.list.iter().filter(|it| it.is_ours() && it.certificate.signs_crls()) {
            let signed = self.crls.signed(authority.id).await?;
            let day = signed.at.as_second() / DAY_SECONDS;
            let inherited = authority.inherited.entries().len();
            content
                .extend(format!("{} {} {inherited} {day};", authority.id, signed.basis.1).bytes());
            if ours.awaited_parent(authority).is_none() {
                authorities.push(authority.id);
            }
            lists.push(signed.der);
        }
        for crl in ours.foreign_cas().filter_map(|(_, crl)| crl) {
            content.extend(crl.der());
            lists.push(Bytes::copy_from_slice(crl.der()));
        }
        content.extend(authorities.iter().flat_map(|id| id.0));
        let mut latest = self.latest.lock();
        if let Some((_, set)) = latest.as_ref().filter(|(known, _)| *known == lists) {
            return Ok(set.clone());
        }
        let pem = lists.iter().map(|der| crl_pem(der)).collect::<String>().into();
        let set = Arc::new(CrlSet { pem, version: hex::encode(sha256(&content)), authorities });
        *latest = Some((lists, set.clone()));
        Ok(set)
    }

    /// What in the set makes verifiers refuse valid certificates.
    pub fn warnings(&self) -> Vec<String> {
        let state = self.cache.state();
        let ours = &state.authorities;
        let problems = findings::problems(ours, self.crls.clock.now()).into_iter();
        problems.chain(findings::missing(ours)).chain(findings::flaws(ours)).collect()
    }

    /// Each set that differs from the one before. For as long as a caller with a `session` watches,
    /// a rotation waits until it has the next authority's CRL.
    pub fn watch(
        self: &Arc<Self>,
        session: Option<Session>,
        HeldCrls { version, mut authorities }: HeldCrls,
    ) -> BoxStream<'static, Result<Arc<CrlSet>, Error>> {
        let state = self.cache.state();
        authorities.retain(|id| state.authorities.find(*id).is_some_and(|it| it.is_ours()));
        let keeper = session.map(|it| (self.keepers.register(it.caller(), authorities), it));
        let start = (self.clone(), self.version.subscribe(), version, keeper);
        let sets = stream::try_unfold(start, async |(sets, mut changes, sent, mut keeper)| {
            loop {
                review(&mut keeper).await?;
                let set = sets.get().await?;
                if set.version != sent {
                    let version = set.version.clone();
                    return Ok(Some((set, (sets, changes, version, keeper))));
                }
                // `sets` holds the sender, so this ends only with a change.
                while timeout(REVIEW_EVERY, changes.changed()).await.is_err() {
                    review(&mut keeper).await?;
                }
            }
        });
        sets.boxed()
    }

    /// Wakes the watchers when the set changes, for ever.
    pub(in crate::ca) async fn announce(&self) {
        let mut changes = self.cache.watch();
        loop {
            if self.version.receiver_count() > 0 {
                // A failure wakes them too, so that they try another replica.
                let latest = self.get().await.map(|set| set.version.clone()).unwrap_or_default();
                self.version.send_if_modified(|it| std::mem::replace(it, latest.clone()) != latest);
            }
            let _ = timeout(PACE, changes.changed()).await;
        }
    }
}

/// Fails once a keeper's credential has ended, so that it returns with its present one. An outage
/// says nothing of that.
async fn review(keeper: &mut Option<(Registration, Session)>) -> Result<(), Error> {
    if let Some((_, session)) = keeper
        && let Err(error) = session.refresh().await
        && matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::Denied)
    {
        return Err(error);
    }
    Ok(())
}
