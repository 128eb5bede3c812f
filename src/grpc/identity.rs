//! The endpoint's own certificate, renewed while it serves.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use rustls_pki_types::PrivatePkcs8KeyDer;
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::{
    authority::{Ca, Error, Issued, KeySource, Order},
    pki::KeyAlgorithm,
    policy::Caller,
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// What the endpoint presents in handshakes. Open connections outlive a change of it.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The newest certificate or, until there is one, why the last attempt failed.
    current: watch::Sender<Option<Result<Arc<CertifiedKey>, Error>>>,
}

impl Identity {
    /// Gets a certificate and keeps it renewed, for ever. A failure keeps the one in use.
    pub async fn keep_renewed(&self, ca: &Ca) {
        let order = Order {
            names: ca.settings().endpoint_names.to_vec(),
            key: KeySource::Generate(KeyAlgorithm::default()),
            lifetime: None,
            client_auth: false,
            reason: "the endpoint's own certificate".into(),
        };
        let mut pause = FIRST_RETRY;
        loop {
            let mut renewals = ca.keep_issued(Caller::endpoint().into(), order.clone(), None);
            while let Some(issued) = renewals.next().await {
                let outcome = issued.and_then(|issued| certified_key(&issued));
                match &outcome {
                    Ok(_) => pause = FIRST_RETRY,
                    Err(error) => warn!(%error, "cannot issue the endpoint's certificate"),
                }
                self.current.send_modify(|current| {
                    if outcome.is_ok() || !matches!(current, Some(Ok(_))) {
                        *current = Some(outcome);
                    }
                });
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        }
    }

    /// Waits for the first certificate, and reports each failure until then.
    pub async fn issued(&self, mut failed: impl FnMut(&Error)) {
        let mut current = self.current.subscribe();
        let held = current.wait_for(|outcome| {
            outcome.as_ref().is_some_and(|outcome| outcome.as_ref().map_err(&mut failed).is_ok())
        });
        let _ = held.await;
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.borrow().as_ref()?.as_ref().ok().cloned()
    }
}

fn certified_key(issued: &Issued) -> Result<Arc<CertifiedKey>, Error> {
    let key = issued.key.as_ref().ok_or_else(|| Error::Internal("no key was generated".into()))?;
    let key = any_supported_type(&PrivatePkcs8KeyDer::from(key.to_pkcs8().as_slice()).into())
        .map_err(|error| Error::Internal(error.to_string()))?;
    let chain = issued.certificate.chain.iter().map(|link| link.der().to_vec().into()).collect();
    debug!(serial = %issued.certificate.record.serial, "the endpoint presents a certificate");
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}
