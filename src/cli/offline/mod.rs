//! Commands that work on the store itself, with no running service.

mod compact;
mod pod;
mod reset_admin;
mod restore;

use std::process::ExitCode;

use anyhow::Result;

use self::pod::PodArgs;
pub use self::reset_admin::{ResetAdminArgs, reset_admin};

#[derive(clap::Subcommand)]
pub enum Command {
    Restore(Box<restore::Args>),
    Compact(compact::Args),
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Restore(args) => restore::run(*args).await?,
        Command::Compact(args) => compact::run(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}
