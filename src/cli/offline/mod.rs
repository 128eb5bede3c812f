//! Commands that work on the store itself, with no running service.

mod compact;
mod passphrase;

use std::process::ExitCode;

use anyhow::Result;

pub use self::passphrase::PassphraseArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    Compact(compact::Args),
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Compact(args) => compact::run(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}
