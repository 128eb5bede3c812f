//! Opens the store and the CA in it, without ever replacing a cluster's CA by accident.

use std::time::Duration;

use anyhow::Result;
use tracing::{info, warn};

use super::{Args, Progress, initial};
use crate::{
    authority::{Ca, Founding},
    cluster::{self, Cluster},
    store::{self, Location, Store, StoreError},
};

const POLL: Duration = Duration::from_secs(1);

/// Waits, holding no lock, for as long as it is unsafe or impossible to start.
pub async fn open(
    args: &Args,
    location: &Location,
    cluster: Option<&Cluster>,
    progress: &Progress,
) -> Result<(Store, Ca)> {
    if cluster.is_none() {
        warn_of_idle_flags(args);
    }
    let mut waited = false;
    loop {
        let reason = match attempt(args, location, cluster).await {
            Ok(Attempt::Opened(store, ca)) => return Ok((store, ca)),
            Ok(Attempt::Wait(reason)) => reason,
            Err(error) => match error.downcast_ref() {
                Some(StoreError::Unavailable(_))
                    if matches!(location, Location::Postgres { .. }) =>
                {
                    format!("{error:#}")
                }
                // The `restore` that we waited for has not let go yet.
                Some(StoreError::Locked { .. }) if waited => format!("{error:#}"),
                // In a pod the seal key comes from the API server.
                _ if matches!(error.downcast_ref(), Some(cluster::Error::Api(_))) => {
                    format!("{error:#}")
                }
                _ => return Err(error),
            },
        };
        progress.wait(reason);
        waited = true;
        tokio::time::sleep(POLL).await;
    }
}

enum Attempt {
    Opened(Store, Ca),
    Wait(String),
}

async fn attempt(args: &Args, location: &Location, cluster: Option<&Cluster>) -> Result<Attempt> {
    let empty = !location.holds_ca().await?;
    let mut founding = Founding::default();
    if empty && let Some(cluster) = cluster {
        match cluster.published().await {
            Ok(Some(published)) if !published.is_named_by(args.replace_cluster_ca.as_deref()) => {
                return Ok(Attempt::Wait(published.advice()));
            }
            Ok(published) => founding.replaces = published,
            Err(error) => {
                let reason = "the store is empty, and the cluster cannot say whether it has a CA";
                return Ok(Attempt::Wait(format!("{reason}: {error}")));
            }
        }
    }
    match &args.initial_cert {
        Some(path) if empty => {
            founding.imported = Some(initial::read(path, args.initial_key.as_deref())?);
        }
        Some(_) => info!("--initial-cert is ignored, since the store holds a CA"),
        None => {}
    }

    let seal_key = args.storage.seal_key(cluster, empty).await?;
    args.storage.create_data_dir()?;
    if args.recover_authorities {
        store::recover_authorities(location, &seal_key).await?;
    }
    let store = Store::open(location, &seal_key).await?;
    let (settings, reviewer) = (args.ca_settings(cluster)?, cluster.map(Cluster::reviewer));
    let ca = Ca::open(store.clone(), seal_key, settings, reviewer, founding).await?;
    Ok(Attempt::Opened(store, ca))
}

fn warn_of_idle_flags(args: &Args) {
    for (flag, given) in [
        ("--watch-namespaces", !args.watch_namespaces.is_empty()),
        ("--allowed-extra-names", !args.allowed_extra_names.is_empty()),
        ("--manage-webhooks", args.manage_webhooks.is_some()),
        ("--replace-cluster-ca", args.replace_cluster_ca.is_some()),
    ] {
        if given {
            warn!("{flag} does nothing without --kubeconfig outside a pod");
        }
    }
}
