//! Sees what a server presents, without trusting it.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::{
    client::address::Address,
    pki::{Certificate, Name},
    tls::Recorder,
};

/// The chain that `address` presents to a client that asks for `name`.
pub async fn served_chain(mut address: Address, name: &Name) -> Result<Vec<Certificate>> {
    address.name = name.to_string().try_into().context("a client cannot ask for that name")?;
    let recorder = Recorder::rejecting();
    let config = recorder.client_config()?;
    let failure = address.dial(&Arc::new(config).into()).await.err();
    let Some(chain) = recorder.chain() else {
        return Err(failure.context("it presented no certificate")?.into());
    };
    Ok(chain.iter().cloned().map(Certificate::from_der).collect::<Result<_, _>>()?)
}

pub fn address_of_url(url: &str) -> Result<Address> {
    let url: http::Uri = url.parse().context("that is not a URL")?;
    let host = url.host().context("the URL has no host")?;
    Ok(format!("{host}:{}", url.port_u16().unwrap_or(443)).parse()?)
}
