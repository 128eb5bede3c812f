//! `--await-issuer`: shows the request to be signed, and takes the certificate from `import`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tracing::{info, warn};

use crate::{
    api::ImportAuthorityRequest,
    ca::{Ca, Error, FirstIssuer, Founding, Import, ImportOutcome},
    cli::{mailbox::Mailbox, refusal},
    grpc::{parse, render},
    policy::{Caller, Principal},
    rotation::{Authority, SigningRequest},
};

/// What an `import` beside an empty store has brought. It is answered once the CA is open.
pub async fn first(
    mailbox: &Mailbox,
    issuer: &FirstIssuer,
    founding: &mut Founding,
) -> Result<Option<Vec<String>>> {
    announce(mailbox, &issuer.pending.request)?;
    let Some(request) = mailbox.receive() else { return Ok(None) };
    let reading = async {
        let import = read(request)?;
        ensure!(
            !import.trust_only,
            "there is no CA yet to trust anything: import its issuer first"
        );
        Ok((issuer.successor(&import).await?, import))
    };
    match reading.await {
        Err(error) => mailbox.reply(Err(error.to_string())),
        Ok((successor, import)) if import.dry_run => {
            answer(mailbox, successor.authority(Timestamp::now()), successor.imported.warnings);
        }
        Ok((successor, import)) => {
            let warnings = successor.imported.warnings.clone();
            (founding.imported, founding.crls) = (Some(successor), import.crls);
            return Ok(Some(warnings));
        }
    }
    Ok(None)
}

pub fn answer(mailbox: &Mailbox, authority: Authority, warnings: Vec<String>) {
    let outcome = ImportOutcome { rotation: None, warnings, authorities: vec![authority] };
    mailbox.reply(Ok(render::imported(outcome)));
}

/// The same for each later time that the issuer has expired or leaked, for ever.
pub async fn follow(mailbox: &Mailbox, ca: &Ca) {
    let mut failure = None;
    loop {
        let latest = attend(mailbox, ca).await.err().map(|error| error.to_string());
        if let Some(error) = latest.as_ref().filter(|_| latest != failure) {
            warn!(error, "cannot make or show the request for the next issuer");
        }
        failure = latest;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn attend(mailbox: &Mailbox, ca: &Ca) -> Result<()> {
    match ca.requests.awaited().await? {
        Some(request) => announce(mailbox, &request)?,
        None => mailbox.withdraw(),
    }
    if let Some(request) = mailbox.receive() {
        let importing = async {
            // Whoever can write to the data directory can read the admin's token too.
            let session = ca.admission.admit_managed(Caller::system(Principal::Offline))?;
            let outcome = ca.imports.import(&session, read(request)?).await;
            outcome.map(render::imported).map_err(|error| match error {
                // The usual advice is a key file, which a waiting server does not take.
                Error::NoPendingKey(_) => anyhow!(error),
                other => explain(other.into()),
            })
        };
        mailbox.reply(importing.await.map_err(|error| error.to_string()));
    }
    Ok(())
}

fn announce(mailbox: &Mailbox, request: &SigningRequest) -> Result<()> {
    let request = render::request(request);
    if mailbox.announce(&request)? {
        info!(id = request.id, csr = request.csr_pem, "{}", mailbox.advice());
    }
    Ok(())
}

fn read(request: ImportAuthorityRequest) -> Result<Import> {
    parse::import(request).map_err(explain)
}

/// In the words that `import` would get over gRPC.
fn explain(status: tonic::Status) -> anyhow::Error {
    anyhow!(refusal::describe(&status.into()))
}
