//! Commands that work on the store itself, with no running service.

mod compact;
mod passphrase;
mod reset_admin;
mod restore;

use std::process::ExitCode;

use anyhow::Result;

pub use self::{
    passphrase::{BACKUP_START, PassphraseArgs},
    reset_admin::{ResetAdminArgs, reset_admin},
};
use super::storage::StorageArgs;
use crate::{
    cluster::{self, Cluster},
    pki::SealKey,
};

#[derive(clap::Subcommand)]
pub enum Command {
    Restore(restore::Args),
    Compact(compact::Args),
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Restore(args) => restore::run(args).await?,
        Command::Compact(args) => compact::run(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Where the seal key is in a pod.
#[derive(clap::Args)]
struct PodArgs {
    /// In a pod, the namespace of the Secret service-ca-seal [default: the pod's]
    #[arg(long, env = "SERVICE_CA_NAMESPACE")]
    namespace: Option<String>,

    /// In a pod, do not create the Secret service-ca-seal if it is missing
    #[arg(long, env = "SERVICE_CA_DISABLE_INSTALLER", value_parser = clap::builder::BoolishValueParser::new())]
    disable_installer: bool,
}

impl PodArgs {
    /// The key that `serve` would use here.
    async fn seal_key(self, storage: &StorageArgs, create: bool) -> Result<SealKey> {
        if storage.seal_key_file.is_some() {
            return storage.seal_key(None, create).await;
        }
        let cluster = Cluster::connect(cluster::Settings {
            kubeconfig: None,
            namespace: self.namespace,
            installer: !self.disable_installer,
            // The rest concerns publishing.
            watch_namespaces: Vec::new(),
            cluster_domain: "cluster.local".into(),
            secret_lifetime: jiff::SignedDuration::ZERO,
            allowed_extra_names: Vec::new(),
            manage_webhooks: None,
            recovery_secret: false,
            elect: false,
        });
        storage.seal_key(cluster.await?.as_ref(), create).await
    }
}
