//! The first authority of an empty store.

use jiff::Timestamp;

use super::{
    Error, Published, Settings,
    audit::{event, system},
    import::{check_crls, check_endpoint},
    recovery,
    tokens::{FIRST_ADMIN, derived_admin},
};
use crate::{
    pki::{Crl, Imported, Issuer, SealKey, random},
    policy::Token,
    rotation::{Authorities, Authority},
    store::{Action, Change, Control, Gap, GapCause, RecoveryCopy, Store, StoreError},
};

/// How an empty store begins. By default, with a new root.
#[derive(Default)]
pub struct Founding {
    pub imported: Option<Imported>,
    /// The cluster's CA, if the operator has asked to replace it.
    pub replaces: Option<Published>,
    /// The last CRL of `imported`.
    pub crls: Vec<Crl>,
    /// If set, the CA goes on from this and nothing else is used.
    pub recovered: Option<RecoveryCopy>,
}

impl Founding {
    pub(super) async fn load_or_found(
        mut self,
        store: &Store,
        seal: &SealKey,
        settings: &Settings,
    ) -> Result<Control, Error> {
        if let Some(control) = store.control().await? {
            return Ok(control);
        }
        let token = derived_admin(FIRST_ADMIN, seal)?.1;
        let outcome = match self.recovered.take() {
            Some(copy) => {
                let change = recovery::repair(recovered(copy, token), 0, GapCause::Recovery);
                let warn = |(): &()| tracing::error!("{}", recovery::describe(GapCause::Recovery));
                store.commit(change).await.inspect(warn)
            }
            None => {
                let (authorities, reason) = self.authorities(settings).await?;
                let root = authorities.active().id;
                let events = vec![event(&system("rotation"), "create-ca", root, reason)];
                let action = Action::Found { authorities, token };
                let outcome = store.commit(Change { action, events, despite_freeze: false }).await;
                outcome.inspect(|()| tracing::info!(authority = %root, reason, "created the CA"))
            }
        };
        match outcome {
            // If stale, another replica was first, and its root stands.
            Ok(()) | Err(StoreError::Stale) => {}
            Err(error) => return Err(error.into()),
        }
        store.control().await?.ok_or_else(|| Error::Internal("the store lost the new CA".into()))
    }

    async fn authorities(self, settings: &Settings) -> Result<(Authorities, &'static str), Error> {
        let now = Timestamp::now();
        let (first, others, reason) = match self.imported {
            Some(imported) => {
                let first = Authority::imported(&imported, now);
                let crls = check_crls(&first, &self.crls, "--initial-crl")
                    .map_err(|error| Error::invalid("--initial-crl", error))?;
                let endpoint = check_endpoint(&first, settings)?;
                for warning in imported.warnings.iter().chain(&endpoint).chain(&crls) {
                    tracing::warn!("{warning}");
                }
                (first, imported.others, "imported at first start")
            }
            None => (new_root(settings).await?, Vec::new(), "first start"),
        };
        let mut authorities = Authorities::found(new_ca_id()?, first, now);
        authorities.inherit(authorities.active().id, &self.crls)?;
        if let Some(published) = &self.replaces {
            if published.dropped_keys.iter().any(|key| authorities.trusts(*key)) {
                return Err(Error::invalid(
                    "--initial-cert",
                    "the cluster has dropped it as compromised",
                ));
            }
            authorities.ban(&published.dropped_keys);
            authorities =
                authorities.take_over(published.content_hash(), published.roots(), now)?;
        }
        Ok((authorities.trust(&others, now)?, reason))
    }
}

/// The copy may be older than the bundle, so it is compared with the cluster like any restore.
fn recovered(
    RecoveryCopy { mut authorities, deleted_tokens }: RecoveryCopy,
    admin: Token,
) -> Control {
    authorities.lose_track_of_leaves();
    Control {
        version: 0,
        authorities,
        authorities_version: 0,
        tokens: vec![admin],
        deleted_tokens,
        revocations: 0,
        frozen: false,
        restored: true,
        gap: Some(Gap { cause: GapCause::Recovery, at: Timestamp::now() }),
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
