//! Keeps a lost volume, an old backup or a second install from replacing a cluster's CA.

use std::collections::BTreeSet;

use super::{
    Ca, Error,
    audit::{event, system},
    founding::{new_ca_id, new_root},
};
use crate::{
    pki::{AuthorityId, Bundle, Certificate},
    rotation::Authorities,
    store::{Action, Change},
};

/// The CA that a cluster shows.
#[derive(Clone)]
pub struct Published {
    /// Where it shows, such as "the ConfigMap pki/service-ca-root".
    pub source: String,
    pub ca_id: String,
    pub generation: u64,
    /// The hash in the stamp.
    pub hash: String,
    pub bundle: Option<Bundle>,
    /// The keys that the CA had dropped as compromised.
    pub dropped_keys: BTreeSet<AuthorityId>,
}

impl Published {
    /// Whether this is what `--replace-cluster-ca` names.
    pub fn is_named_by(&self, flag: Option<&str>) -> bool {
        flag.is_some_and(|hash| hash.trim().eq_ignore_ascii_case(self.content_hash()))
    }

    pub fn advice(&self) -> String {
        format!(
            "{} shows the CA {:?} at generation {}, which this store does not hold. Bring back its \
             volume, or restore its latest backup into an empty store with `service-ca restore`. \
             If it is lost for good, start with --replace-cluster-ca {} to go on under a new root \
             while its roots stay trusted",
            self.source,
            self.ca_id,
            self.generation,
            self.content_hash().escape_debug(),
        )
    }

    /// The operator names the roots that would be kept, whatever the stamp says.
    pub(super) fn content_hash(&self) -> &str {
        self.bundle.as_ref().map_or(&self.hash, Bundle::sha256)
    }

    pub(super) fn roots(&self) -> &[Certificate] {
        self.bundle.as_ref().map_or(&[], Bundle::certificates)
    }

    /// The keys that the cluster has dropped, and that `ours` has not allowed again since.
    pub(super) fn still_dropped(&self, ours: &Authorities) -> BTreeSet<AuthorityId> {
        let is_excepted =
            |key| self.ca_id == ours.ca_id && ours.allowed_again_since(key, self.generation);
        self.dropped_keys.iter().copied().filter(|key| !is_excepted(*key)).collect()
    }

    /// Why publishing `ours` over this would lose something, or bring something back.
    fn conflict_with(&self, ours: &Authorities) -> Option<&'static str> {
        // Content that does not match its stamp was overwritten, and is no evidence.
        let intact = self.bundle.as_ref().is_some_and(|bundle| bundle.sha256() == self.hash);
        if self.still_dropped(ours).into_iter().any(|key| ours.trusts(key)) {
            Some("this store is behind the cluster, and trusts a key that has been compromised")
        } else if ours.replaces.as_deref() == Some(self.content_hash()) {
            None
        } else if self.ca_id != ours.ca_id {
            Some("the cluster has another CA")
        } else if self.generation > ours.generation {
            Some("this store is behind the cluster")
        } else if !intact {
            None
        } else if !self.roots().iter().all(|root| ours.knows(root)) {
            Some("this store has missed a rotation")
        } else if ours.has_root_missing_from(self.roots(), self.generation) {
            Some("this store holds a root that the cluster has dropped")
        } else if self.generation == ours.generation && self.hash != ours.bundle().sha256() {
            Some("this store has another bundle under the same generation")
        } else {
            None
        }
    }
}

impl Ca {
    /// Compares the cluster's CA with ours, after catching up from its recovery copy if there is
    /// one. After a failure nothing is issued or rotated until a later call passes.
    pub async fn check_published(
        &self,
        published: Option<&Published>,
        recovery_copy: Option<&[u8]>,
    ) -> Result<(), Error> {
        let unusable = match recovery_copy {
            Some(sealed) => self.catch_up(sealed).await?,
            None => None,
        };
        let mut halt = match published {
            Some(published) => self.reconcile_with(published).await?,
            None => None,
        };
        match (&mut halt, unusable) {
            (Some(why), Some(cause)) => *why += &format!(". The recovery Secret {cause}"),
            (Some(_), None) => {}
            (None, _) => self.learn_from(published).await?,
        }
        if self.0.mirror.halt(halt.clone()) {
            match &halt {
                Some(why) => tracing::error!("stopped issuing and publishing: {why}"),
                None => tracing::info!("the cluster and the store agree again"),
            }
        }
        self.update_health();
        self.unhalted()
    }

    async fn reconcile_with(&self, published: &Published) -> Result<Option<String>, Error> {
        if published.conflict_with(&self.state().authorities).is_none() {
            return Ok(None);
        }
        // Another replica may be ahead of this one.
        self.refresh().await?;
        let Some(conflict) = published.conflict_with(&self.state().authorities) else {
            return Ok(None);
        };
        if !published.is_named_by(self.settings().replace_cluster_ca.as_deref()) {
            return Ok(Some(format!("{conflict}: {}", published.advice())));
        }
        let (ca_id, root) = (new_ca_id()?, new_root(self.settings()).await?);
        self.amend(false, |ours, events, now| {
            if published.conflict_with(ours).is_none() {
                return Ok(ours.clone());
            }
            events.push(event(&system("rotation"), "create-ca", root.id, "--replace-cluster-ca"));
            let mut restarted = ours.start_over(ca_id.clone(), root.clone(), now)?;
            restarted.ban(&published.dropped_keys);
            Ok(restarted.take_over(published.content_hash(), published.roots(), now)?)
        })
        .await?;
        Ok(None)
    }

    /// Takes up the dropped keys that only the cluster remembers, and ends a restored store's wait.
    async fn learn_from(&self, published: Option<&Published>) -> Result<(), Error> {
        let state = self.state();
        if state.frozen {
            return Ok(());
        }
        let unknown = |ours: &Authorities| {
            published.map(|it| &it.still_dropped(ours) - &ours.dropped_keys()).unwrap_or_default()
        };
        if !unknown(&state.authorities).is_empty() {
            let amended = self.amend(false, |ours, events, _| {
                let (keys, mut next) = (unknown(ours), ours.clone());
                let reason = "the cluster had dropped it";
                events.extend(
                    keys.iter().map(|key| event(&system("recovery"), "compromise", key, reason)),
                );
                next.ban(&keys);
                Ok(next)
            });
            amended.await?;
        }
        if state.restored {
            let events =
                vec![event(&system("recovery"), "restore", "", "compared with the cluster")];
            self.commit(Change { action: Action::Compared, events, despite_freeze: false }).await?;
        }
        Ok(())
    }

    pub(super) fn unhalted(&self) -> Result<(), Error> {
        self.state().halted.clone().map_or(Ok(()), |why| Err(Error::Halted(why)))
    }

    /// A restored store may hold tokens that were deleted since, so until the cluster has vouched
    /// for it, it changes nothing and hands out no keys.
    pub(super) fn compared(&self) -> Result<(), Error> {
        if self.state().restored { self.unhalted() } else { Ok(()) }
    }
}
