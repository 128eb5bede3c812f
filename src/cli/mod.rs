//! The command line.

mod environment;
mod escape;
mod mailbox;
mod manifests;
mod names;
mod offline;
mod passphrase;
mod pkcs11;
mod refusal;
mod remote;
mod serve;
mod signals;
mod storage;

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Enough, as a rule, to log out of an HSM. A read of standard input or an RSA key in the making
/// must not hold up the exit.
const WIND_DOWN: Duration = Duration::from_millis(200);

/// Runs the `service-ca` command with this process's arguments, and ends the process.
pub fn run() -> ! {
    let command = Cli::read().unwrap_or_else(|error| error.exit()).command;
    // kube builds its TLS from the process's provider. One that is already set will do.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        runtime.shutdown_timeout(WIND_DOWN);
        outcome
    });
    let succeeded = match outcome {
        Ok(code) => code == ExitCode::SUCCESS,
        Err(error) if reader_left(&error) => true,
        Err(error) => {
            // There is nowhere left to report a closed standard error.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            false
        }
    };
    let _ = io::stdout().flush();
    // An ordinary exit runs the destructors of a PKCS#11 module, which hang or crash if another
    // thread is still inside it.
    signal_hook::low_level::exit(i32::from(!succeeded))
}

/// A certificate authority for services
#[derive(Parser)]
#[command(name = "service-ca", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

impl Cli {
    fn read() -> Result<Self, clap::Error> {
        let command = Self::command();
        let checked = environment::check(&command);
        match environment::without_service_links(command).try_get_matches() {
            // Help is given whatever the environment, and a misspelling may be behind other errors.
            Err(help) if !help.use_stderr() => Err(help),
            matches => checked.and(matches).and_then(|it| Self::from_arg_matches(&it)),
        }
    }
}

const EXAMPLES: &str = "\
Examples:
  service-ca serve
  service-ca issue web.shop.svc --out tls/
  service-ca status";

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    #[command(flatten)]
    Remote(Box<remote::Command>),
    Restore(Box<offline::restore::Args>),
    Compact(offline::compact::Args),
    Manifests(Box<manifests::Args>),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(service-ca completions bash)")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => return serve::run(*args).await,
            Self::Remote(command) => return remote::run(*command).await,
            Self::Restore(args) => offline::restore::run(*args).await?,
            Self::Compact(args) => offline::compact::run(args).await?,
            Self::Manifests(args) => manifests::run(*args)?,
            Self::Completions { shell } => {
                // clap_complete panics on a failed write, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "service-ca", &mut script);
                io::stdout().write_all(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether standard output was closed, as by `| head`. Such an error carries no context.
fn reader_left(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|cause| cause.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
