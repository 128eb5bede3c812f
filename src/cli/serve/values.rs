//! Parsers for the values of flags.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use url::Url;

use crate::{
    pki::{Name, format_duration, parse_duration},
    policy::MIN_LIFETIME,
};

pub fn address(text: &str) -> Result<SocketAddr> {
    let address = text.trim().to_socket_addrs().ok().and_then(|mut found| found.next());
    address.context("expected an address and a port, such as 127.0.0.1:8443 or [::]:8443")
}

pub fn lifetime(text: &str) -> Result<SignedDuration> {
    let lifetime = parse_duration(text)?;
    ensure!(lifetime >= MIN_LIFETIME, "the shortest lifetime is {}", format_duration(MIN_LIFETIME));
    Ok(lifetime)
}

pub fn domain(text: &str) -> Result<String> {
    let name: Name = text.parse()?;
    match name {
        Name::Dns(domain) if !name.is_wildcard() => Ok(domain),
        _ => bail!("expected a domain such as cluster.local"),
    }
}

/// A URL to which paths are added, with no slash at its end.
pub fn base_url(text: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && !url.authority().contains('@')
            && (url.query(), url.fragment()) == (None, None)
    };
    let url = Url::parse(text.trim()).ok().filter(is_plain);
    let url =
        url.context("expected a URL with no user or query, such as http://ca.example.com:8080")?;
    Ok(url.as_str().trim_end_matches('/').into())
}
