use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use indicatif::HumanBytes;

use crate::{
    cli::storage::DEFAULT_DATA_DIR,
    store::{self, Location, StoreError},
};

/// Give back the disk that pruned records took in a sled store
///
/// Stop the service first. It needs room for a copy of what is left, and no seal key.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  service-ca compact
  service-ca compact --data-dir /var/lib/service-ca")]
pub struct Args {
    /// The data directory of the stopped service
    #[arg(long, env = "SERVICE_CA_DATA_DIR", default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

pub async fn run(Args { data_dir }: Args) -> Result<()> {
    let location = Location::Sled { data_dir };
    let (before, after) = match store::compact(&location).await {
        Err(StoreError::DiskFull) => bail!(
            "nothing was compacted: the disk has no room for a copy of the store. Start the service, \
             back up, and restore onto another volume, which compacts it too"
        ),
        outcome => outcome.context("nothing was compacted")?,
    };
    eprintln!("Compacted {location} from {} to {}.", HumanBytes(before), HumanBytes(after));
    Ok(())
}
