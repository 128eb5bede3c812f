//! The first authority of an empty store.

use jiff::Timestamp;

use super::{
    Error, Published, Settings,
    audit::{event, system},
    import::check_endpoint,
    tokens::{FIRST_ADMIN, derived_admin},
};
use crate::{
    pki::{Imported, Issuer, SealKey, random},
    rotation::{Authorities, Authority},
    store::{Action, Change, Control, Store, StoreError},
};

/// How an empty store begins. By default, with a new root.
#[derive(Default)]
pub struct Founding {
    pub imported: Option<Imported>,
    /// The cluster's CA, if the operator has asked to replace it.
    pub replaces: Option<Published>,
}

impl Founding {
    pub(super) async fn load_or_found(
        self,
        store: &Store,
        seal: &SealKey,
        settings: &Settings,
    ) -> Result<Control, Error> {
        if let Some(control) = store.control().await? {
            return Ok(control);
        }
        let (authorities, reason) = self.authorities(settings).await?;
        let root = authorities.active().id;
        let events = vec![event(&system("rotation"), "create-ca", root, reason)];
        let action = Action::Found { authorities, token: derived_admin(FIRST_ADMIN, seal)?.1 };
        match store.commit(Change { action, events, despite_freeze: false }).await {
            Ok(()) => tracing::info!(authority = %root, reason, "created the CA"),
            // Another replica was first, and its root stands.
            Err(StoreError::Stale) => {}
            Err(error) => return Err(error.into()),
        }
        store.control().await?.ok_or_else(|| Error::Internal("the store lost the new CA".into()))
    }

    async fn authorities(self, settings: &Settings) -> Result<(Authorities, &'static str), Error> {
        let now = Timestamp::now();
        let (first, others, reason) = match self.imported {
            Some(imported) => {
                let first = Authority::imported(&imported, now);
                for warning in imported.warnings.iter().chain(&check_endpoint(&first, settings)?) {
                    tracing::warn!("{warning}");
                }
                (first, imported.others, "imported at first start")
            }
            None => (new_root(settings).await?, Vec::new(), "first start"),
        };
        let mut authorities = Authorities::found(new_ca_id()?, first, now);
        if let Some(published) = &self.replaces {
            authorities =
                authorities.take_over(published.content_hash(), published.roots(), now)?;
        }
        Ok((authorities.trust(&others, now)?, reason))
    }
}

pub(super) async fn new_root(settings: &Settings) -> Result<Authority, Error> {
    let (algorithm, lifetime) = (settings.ca_key_algorithm, settings.ca_lifetime);
    let make = move || Issuer::new_root(algorithm, Timestamp::now(), lifetime);
    Ok(Authority::generated(tokio::task::spawn_blocking(make).await??, Timestamp::now()))
}

pub(super) fn new_ca_id() -> Result<String, Error> {
    Ok(hex::encode(random::<8>()?))
}
