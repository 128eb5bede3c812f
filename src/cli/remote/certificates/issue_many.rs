//! `issue` for a folder of certificate requests, which go to the CA on one stream.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{SinkExt, StreamExt, channel::mpsc};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{
    connection::explain,
    input::read_csr,
    output::{OutputArgs, check_replaceable, print_value, remark, say, write_public},
};
use crate::{
    api::{
        IssueCertificateRequest, IssueCertificatesRequest, IssueCertificatesResponse,
        issue_certificates_response::Result as Outcome,
    },
    client::{Client, source::Source},
    pki::{Csr, PrivateKey},
};

/// Each file waits for the disk, and several can share that wait.
const WRITES_AT_ONCE: usize = 32;
const UNANSWERED: &str = "the CA did not answer it";
const BUNDLE: &str = "ca.crt";

struct Job {
    request: PathBuf,
    certificate: PathBuf,
}

/// By job, the serial or why there is none.
type Results = BTreeMap<usize, Result<String>>;

/// `wanted` is what every request asks for beside its CSR.
pub async fn run(
    client: &Client,
    output: &OutputArgs,
    requests: &Path,
    out: &Path,
    wanted: IssueCertificateRequest,
) -> Result<()> {
    let jobs = jobs(requests, out)?;
    check_replaceable(&out.join(BUNDLE))?;
    let mut server = client.connect().await.map_err(explain)?.certificates();
    let (sender, messages) = mpsc::channel(WRITES_AT_ONCE);
    let replies = server.issue_certificates(messages).await.map_err(explain)?.into_inner();
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;

    let mut results = Results::new();
    let mut bundle = None;
    let receive = async {
        let saved = replies.map(async |reply| save(&jobs, reply.map_err(explain)?).await);
        let mut saved = std::pin::pin!(saved.buffered(WRITES_AT_ONCE));
        while let Some(saved) = saved.next().await {
            let (number, result) = saved?;
            let result = result.map(|(serial, roots)| {
                bundle = Some(roots);
                serial
            });
            results.insert(number, result);
        }
        anyhow::Ok(())
    };
    let (unsent, ended) = tokio::join!(send(&jobs, wanted, sender), receive);
    results.extend(unsent);
    bundle.iter().try_for_each(|roots| write_public(&out.join(BUNDLE), roots))?;

    let issued = results.values().filter(|result| result.is_ok()).count();
    report(output, &jobs, &results)?;
    if !output.is_json() && issued > 0 {
        say(format_args!(
            "Wrote {issued} of {} certificates, and {BUNDLE}, in {}",
            jobs.len(),
            out.display()
        ))?;
    }
    let missing =
        || format!("{} of {} requests got no certificate", jobs.len() - issued, jobs.len());
    ended.with_context(missing)?;
    ensure!(issued == jobs.len(), missing());
    Ok(())
}

/// Fails if two would write one file, before anything is issued.
fn jobs(requests: &Path, out: &Path) -> Result<Vec<Job>> {
    let unreadable = || format!("cannot read {}", requests.display());
    let mut by_certificate = BTreeMap::new();
    let mut skipped = Vec::new();
    for entry in fs::read_dir(requests).with_context(unreadable)? {
        let request = entry.with_context(unreadable)?.path();
        let name = request.file_name().unwrap_or_default();
        let kind = request.extension().unwrap_or_default().to_ascii_lowercase();
        // macOS leaves a hidden twin of each file on other disks.
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if (kind != "csr" && kind != "req") || !request.is_file() {
            skipped.extend((kind != "crt" && kind != "key").then_some(request));
            continue;
        }
        let certificate = out.join(name).with_extension("crt");
        let shown = request.display();
        ensure!(certificate != out.join(BUNDLE), "rename {shown}: {BUNDLE} is for the CA bundle");
        if let Some(other) = by_certificate.insert(certificate, request.clone()) {
            bail!("rename {shown} or {}: their certificates would have one name", other.display());
        }
    }
    ensure!(
        !by_certificate.is_empty(),
        "{} has no file that ends in .csr or .req",
        requests.display()
    );
    if let Some(first) = skipped.iter().min() {
        remark(format_args!(
            "warning: only files that end in .csr or .req are read: skipped {}, such as {}",
            skipped.len(),
            first.display()
        ));
    }
    let jobs =
        by_certificate.into_iter().map(|(certificate, request)| Job { request, certificate });
    Ok(jobs.collect())
}

/// Returns those that were not fit to be sent.
async fn send(
    jobs: &[Job],
    wanted: IssueCertificateRequest,
    mut sender: mpsc::Sender<IssueCertificatesRequest>,
) -> Results {
    let mut unsent = Results::new();
    for (number, job) in jobs.iter().enumerate() {
        let read = async {
            check_replaceable(&job.certificate)?;
            let csr_pem = read_csr(&job.request).await?;
            // The server would end the stream at a much larger one.
            ensure!(
                csr_pem.len() <= Csr::MAX_BYTES,
                "it is larger than {} KiB",
                Csr::MAX_BYTES / 1024
            );
            check_key_beside(&job.certificate, &csr_pem).await?;
            Ok(IssueCertificateRequest { csr_pem, ..wanted.clone() })
        };
        match read.await {
            Ok(request) => {
                let message =
                    IssueCertificatesRequest { id: number.to_string(), request: Some(request) };
                if sender.send(message).await.is_err() {
                    break;
                }
            }
            Err(cause) => drop(unsent.insert(number, Err(cause))),
        }
    }
    unsent
}

/// A server could not load the new certificate beside the key of another.
async fn check_key_beside(certificate: &Path, csr_pem: &str) -> Result<()> {
    let path = certificate.with_extension("key");
    if path.is_file()
        && let Ok(file) = Source::new("key", &path).read().await
        && let (Ok(key), Ok(csr)) = (PrivateKey::parse(&file), Csr::parse(csr_pem))
    {
        ensure!(
            key.public_key() == csr.public_key(),
            "{} is not the key of this request: move it away, or give another --out",
            path.display()
        );
    }
    Ok(())
}

/// Gives the job's number, and its serial and bundle.
async fn save(
    jobs: &[Job],
    IssueCertificatesResponse { id, result }: IssueCertificatesResponse,
) -> Result<(usize, Result<(String, String)>)> {
    let found = id.parse().ok().and_then(|number: usize| Some((number, jobs.get(number)?)));
    let ((number, job), result) = found.zip(result).context("the CA's reply fits no request")?;
    let issued = match result {
        Outcome::Issued(issued) => issued,
        Outcome::Refusal(refusal) => return Ok((number, Err(anyhow!(refusal.message)))),
    };
    for warning in &issued.warnings {
        remark(format_args!("warning: {}: {warning}", job.request.display()));
    }
    let file = job.certificate.clone();
    let certificate = issued.certificate.unwrap_or_default();
    let written = spawn_blocking(move || write_public(&file, &certificate.chain_pem)).await?;
    Ok((number, written.map(|()| (certificate.serial, issued.bundle_pem))))
}

fn report(output: &OutputArgs, jobs: &[Job], results: &Results) -> Result<()> {
    let mut rows = Vec::new();
    for (number, job) in jobs.iter().enumerate() {
        let request = job.request.display().to_string();
        rows.push(match results.get(&number) {
            Some(Ok(serial)) => {
                json!({"request": request, "certificate": job.certificate.display().to_string(), "serial": serial})
            }
            Some(Err(cause)) => {
                remark(format_args!("{request}: {cause:#}"));
                json!({"request": request, "error": format!("{cause:#}")})
            }
            None => {
                remark(format_args!("{request}: {UNANSWERED}"));
                json!({"request": request, "error": UNANSWERED})
            }
        });
    }
    if output.is_json() {
        print_value(&json!({"results": rows}))?;
    }
    Ok(())
}
