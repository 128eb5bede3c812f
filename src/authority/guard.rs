//! Keeps a lost volume, an old backup or a second install from replacing a cluster's CA.

use super::{
    Ca, Error,
    audit::{event, system},
    founding::{new_ca_id, new_root},
};
use crate::{
    pki::{Bundle, Certificate},
    rotation::Authorities,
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

    /// Why publishing `ours` over this would lose something.
    fn conflict_with(&self, ours: &Authorities) -> Option<&'static str> {
        // Content that does not match its stamp was overwritten, and is no evidence.
        let intact = self.content_hash() == self.hash;
        if ours.replaces.as_deref() == Some(self.content_hash()) {
            None
        } else if self.ca_id != ours.ca_id {
            Some("the cluster has another CA")
        } else if self.generation > ours.generation {
            Some("this store is behind the cluster")
        } else if intact && !self.roots().iter().all(|root| ours.knows(root)) {
            Some("this store has missed a rotation")
        } else {
            None
        }
    }
}

impl Ca {
    /// Compares the cluster's CA with ours. After a failure nothing is issued or rotated until a
    /// later call passes.
    pub async fn check_published(&self, published: Option<&Published>) -> Result<(), Error> {
        let halt = match published {
            Some(published) => self.reconcile_with(published).await?,
            None => None,
        };
        if self.0.mirror.halt(halt.clone()) {
            match &halt {
                Some(why) => tracing::error!("stopped issuing and publishing: {why}"),
                None => tracing::info!("the cluster and the store agree again"),
            }
        }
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
            let restarted = ours.start_over(ca_id.clone(), root.clone(), now)?;
            Ok(restarted.take_over(published.content_hash(), published.roots(), now)?)
        })
        .await?;
        Ok(None)
    }

    pub(super) fn unhalted(&self) -> Result<(), Error> {
        self.state().halted.clone().map_or(Ok(()), |why| Err(Error::Halted(why)))
    }
}
