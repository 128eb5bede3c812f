//! Reads the CA that the `--initial-…` flags name.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use zeroize::Zeroizing;

use crate::pki::{Certificate, Crl, Imported, chain_pem};

/// What cert-manager and OpenShift put beside `tls.crt`.
const CHAIN_FILES: [&str; 3] = ["ca.crt", "ca-bundle.crt", "intermediate-ca.crt"];

pub fn read(certificate: &Path, key: Option<&Path>) -> Result<Imported> {
    let (certificates, key) = if certificate.is_dir() {
        (read_secret(certificate)?, Some(read_file(key.unwrap_or(&certificate.join("tls.key")))?))
    } else {
        (read_file(certificate)?, key.map(read_file).transpose()?)
    };
    Imported::read(&certificates, key.as_ref().map(|key| key.as_slice()), Timestamp::now())
        .with_context(|| format!("cannot start from {}", certificate.display()))
}

pub fn read_crls(path: &Path) -> Result<Vec<Crl>> {
    Crl::parse_all(&read_file(path)?).with_context(|| format!("cannot use {}", path.display()))
}

/// The certificates of a mounted TLS Secret, joined.
fn read_secret(folder: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let chain_files = CHAIN_FILES.iter().map(|name| folder.join(name));
    let present = chain_files.filter(|path| path.metadata().is_ok_and(|file| file.len() > 0));
    let mut certificates = Vec::new();
    for path in [folder.join("tls.crt")].into_iter().chain(present) {
        let parsed = Certificate::parse_all(&read_file(&path)?);
        certificates.extend(parsed.with_context(|| path.display().to_string())?);
    }
    Ok(chain_pem(&certificates).into_bytes().into())
}

fn read_file(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    File::open(path)
        .and_then(|file| file.take(Imported::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let limit = Imported::MAX_BYTES / 1024;
    ensure!(bytes.len() <= Imported::MAX_BYTES, "{} is larger than {limit} KiB", path.display());
    Ok(bytes)
}
