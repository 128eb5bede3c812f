use std::path::{Path, PathBuf};

use anyhow::Result;
use zeroize::Zeroizing;

use super::{
    connection::{ConnectionArgs, call},
    output::{OutputArgs, print_json, say, warn, words},
    rotation::{RotationArgs, plan, progress, wait},
};
use crate::{
    api::ImportAuthorityRequest,
    client::source::Source,
    pki::{Certificate, Crl, PrivateKey, chain_pem},
};

/// Rotate to an existing CA, or only trust its root
#[derive(clap::Args)]
#[command(after_help = "Examples:
  service-ca import --cert ca.crt --key ca.key --crl ca.crl --dry-run
  service-ca import --cert intermediate.crt --cert root.crt --key intermediate.key --wait
  service-ca import --cert old-root.crt --trust-only")]
pub struct Args {
    /// The CA's certificate and its chain, in PEM or DER. May be repeated
    #[arg(long, value_name = "FILE", required = true)]
    cert: Vec<PathBuf>,
    /// Its unencrypted key [default: the one in a --cert file]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Its last CRL, in PEM or DER, so that what it revoked stays revoked. May be repeated
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Trust a root again that was dropped only for leading to a leaked intermediate. One --crl
    /// must be that root's, and revoke the intermediate
    #[arg(long)]
    allow_dropped_root: bool,
    /// Only add its roots to the bundle
    #[arg(long, conflicts_with_all = ["key", "wait", "force"])]
    trust_only: bool,
    #[command(flatten)]
    rotation: RotationArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.connection.client()?;
    let (certificate_pem, key) = read(&args.cert, args.key.as_deref(), args.trust_only).await?;
    let mut crl_pem = String::new();
    for path in &args.crl {
        let source = Source::new("CRL file", path);
        let crls = Crl::parse_all(&source.read().await?).map_err(|cause| source.unusable(cause))?;
        crl_pem.extend(crls.iter().map(Crl::to_pem));
    }
    let request = ImportAuthorityRequest {
        crl_pem,
        allow_dropped_root: args.allow_dropped_root,
        certificate_pem,
        private_key_pem: key.as_deref().cloned().unwrap_or_default(),
        trust_only: args.trust_only,
        request_id: args.rotation.request_id()?,
        force: args.rotation.force,
        dry_run: args.rotation.dry_run,
    };
    let mut imported = call(&client, request, |server, request| async move {
        server.authorities_api().import_authority(request).await
    })
    .await?;
    warn(&imported.warnings);

    let json = args.output.is_json();
    if !json {
        let verb = if args.rotation.dry_run { "Would import" } else { "Imported" };
        for authority in &imported.authorities {
            let state = words::state(authority.state());
            say(format_args!("{verb} {} ({state}): {}", authority.id, authority.subject))?;
        }
        imported.rotation.iter().flat_map(plan).try_for_each(say)?;
    }
    if let Some(rotation) = imported.rotation.take_if(|_| args.rotation.wait) {
        imported.rotation = Some(wait(&client, rotation).await?);
    }
    if json {
        return Ok(print_json(&imported)?);
    }
    Ok(imported.rotation.iter().map(progress).try_for_each(say)?)
}

/// The certificates and the key as PEM. A key that is not needed never leaves this machine.
async fn read(
    certificate_files: &[PathBuf],
    key_file: Option<&Path>,
    trust_only: bool,
) -> Result<(String, Option<Zeroizing<String>>)> {
    let mut certificates = Vec::new();
    let mut key = None;
    for path in certificate_files {
        let source = Source::new("certificate file", path);
        let bytes = source.read().await?;
        certificates
            .extend(Certificate::parse_all(&bytes).map_err(|cause| source.unusable(cause))?);
        let may_hold_key = !trust_only && key_file.is_none_or(|key_file| key_file == path);
        if may_hold_key && (key_file.is_some() || source.read_text().await?.contains("PRIVATE KEY"))
        {
            key = Some(PrivateKey::parse(&bytes).map_err(|cause| source.unusable(cause))?);
        }
    }
    if let (None, Some(path)) = (&key, key_file) {
        let source = Source::new("key file", path);
        key =
            Some(PrivateKey::parse(&source.read().await?).map_err(|cause| source.unusable(cause))?);
    }
    Ok((chain_pem(&certificates), key.map(|key| key.to_pem())))
}
