#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command) -> anyhow::Result<std::process::ExitCode> {
    match command {}
}
