//! Keeps a folder's certificate fresh.

pub mod folder;
mod readiness;
mod reload;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};
use tracing::warn;

use self::{folder::Folder, reload::ReloadArgs};
use super::{
    connection::{ConnectionArgs, advice, explain},
    files::FileArgs,
    input::Profile,
    output::{OutputArgs, plain},
};
use crate::{
    cli::{
        refusal,
        serve::logging::{Format, Level, Log},
    },
    client::{
        Error,
        renewal::{Renewer, Update, is_hopeless},
    },
    pki::{self, Name},
};

/// Write tls.crt, tls.key and ca.crt to a folder, and keep renewing them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  service-ca agent web.shop.svc --out tls/ --exec 'nginx -s reload'
  service-ca agent web.shop.svc --out tls/ --signal HUP --pid-file /run/nginx.pid
  service-ca agent web.shop.svc --out /tls --once
  service-ca agent web.shop.svc --out /tls --ready-listen 0.0.0.0:8081")]
pub struct Args {
    /// The DNS names and IP addresses for the certificate
    #[arg(value_name = "NAME", required_unless_present_any = ["subject", "uri", "spiffe"], value_delimiter = ',')]
    names: Vec<Name>,
    /// The folder for the files. An existing key and certificate are reused if they are still valid
    /// and match the request
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Update the files once and exit, for example in an init container
    #[arg(long)]
    once: bool,
    /// How long --once waits if the CA is unavailable
    #[arg(long, value_name = "DURATION", default_value = "1m", requires = "once")]
    #[arg(value_parser = pki::parse_duration)]
    timeout: SignedDuration,
    /// Serve a readiness probe at this address. GET /readyz answers 200 while the folder holds an
    /// unexpired certificate
    #[arg(long, value_name = "ADDRESS", conflicts_with = "once")]
    ready_listen: Option<SocketAddr>,
    /// Generate a new key for each certificate [default: the key stays]
    #[arg(long)]
    rekey: bool,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    reload: ReloadArgs,
    #[command(flatten)]
    profile: Profile,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let format = if args.output.is_json() { Format::Json } else { Format::Text };
    let log = Log::start(format, Level::Info)?;
    let outcome = work_until_stopped(&args).await;
    log.flush().await;
    outcome
}

async fn work_until_stopped(args: &Args) -> Result<()> {
    // As a container's first process, it would otherwise ignore these.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = work(args) => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if args.once { Err(anyhow!("stopped before the folder was up to date")) } else { Ok(()) }
}

async fn work(args: &Args) -> Result<()> {
    let client = args.connection.client()?;
    let mut renewer = Renewer::new(client.clone(), args.profile.request(&args.names))?;
    renewer.rekeys = args.rekey;
    let folder = Folder::open(&args.out, args.files.clone())?;
    if let Some(bundle) = folder.bundle() {
        client.trust().resume(bundle);
    }
    let resumed = folder.identity().filter(|identity| renewer.resume(identity));
    if args.once {
        match first_update(&mut renewer, args.timeout).await {
            Ok(update) => folder.store(&update)?,
            Err(error) if !error.is_outage() => return Err(explain(error)),
            Err(_) if resumed.is_some_and(|held| held.leaf.is_valid_at(Timestamp::now())) => {
                warn!("the CA is away: keeping the certificate in the folder");
            }
            Err(error) => {
                let patience = pki::format_duration(args.timeout);
                return Err(explain(error).context(format!("no certificate in {patience}")));
            }
        }
        return match args.reload.settle(&folder).await {
            // At boot the server is not up yet, and it reads the files when it starts.
            Err(error) if args.reload.finds_no_process().await => {
                warn!(
                    error = format!("{error:#}"),
                    "nothing was reloaded: the server may not be up yet"
                );
                Ok(())
            }
            outcome => outcome,
        };
    }

    let expiry = watch::Sender::new(resumed.map(|identity| identity.leaf.not_after()));
    let stored = Notify::new();
    tokio::try_join!(
        readiness::serve(args.ready_listen, expiry.subscribe()),
        renew(renewer, &folder, &expiry, &stored),
        args.reload.follow(&folder, &stored).map(Ok),
    )?;
    Ok(())
}

async fn first_update(renewer: &mut Renewer, patience: SignedDuration) -> Result<Update, Error> {
    let deadline = Instant::now() + patience.unsigned_abs();
    let mut last = Error::Unreachable("no server answered".into());
    while let Ok(outcome) = timeout_at(deadline, renewer.next()).await {
        match outcome {
            Err(error) if error.is_outage() => {
                warn!(error = %plain(&error.to_string()), "trying again");
                last = error;
            }
            outcome => return outcome,
        }
    }
    Err(last)
}

/// Ends only if there is nothing to keep, and no hope of getting it.
async fn renew(
    mut renewer: Renewer,
    folder: &Folder,
    expiry: &watch::Sender<Option<Timestamp>>,
    stored: &Notify,
) -> Result<()> {
    const WRITE_RETRY: std::time::Duration = std::time::Duration::from_secs(2);
    loop {
        let update = match renewer.next().await {
            Ok(update) => update,
            Err(error) if is_hopeless(&error) && expiry.borrow().is_none() => {
                return Err(explain(error));
            }
            Err(error) => {
                let advice = advice(&error);
                warn!(error = %plain(&refusal::describe(&error)), advice, "trying again");
                continue;
            }
        };
        while let Err(error) = folder.store(&update) {
            warn!(error = format!("{error:#}"), "trying again");
            tokio::time::sleep(WRITE_RETRY).await;
            if Timestamp::now() > update.identity.leaf.not_after() {
                break;
            }
        }
        expiry.send_replace(folder.identity().map(|identity| identity.leaf.not_after()));
        stored.notify_one();
    }
}
