use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use indicatif::HumanBytes;

use crate::{
    cli::storage::DEFAULT_DATA_DIR,
    store::{self, Location, StoreError},
};

/// Free the disk space that deleted records still use in the default store (sled)
///
/// Stop the CA first. The disk must have room for a copy of the remaining data. The seal key is not
/// needed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  service-ca compact
  service-ca compact --data-dir /var/lib/service-ca")]
pub struct Args {
    /// The data directory of the stopped CA
    #[arg(long, env = "SERVICE_CA_DATA_DIR", default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

pub async fn run(Args { data_dir }: Args) -> Result<()> {
    let location = Location::Sled { data_dir };
    let (before, after) = match store::compact(&location).await {
        Err(StoreError::DiskFull) => bail!(
            "nothing was compacted: the disk has no room for a copy of the store. Start the \
             service, back up, and restore onto another volume, which compacts it too"
        ),
        outcome => outcome.context("nothing was compacted")?,
    };
    eprintln!("Compacted {location} from {} to {}.", HumanBytes(before), HumanBytes(after));
    Ok(())
}
