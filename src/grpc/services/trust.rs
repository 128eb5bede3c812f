//! `TrustService`.

use std::time::Duration;

use tokio::time::sleep;
use tokio_stream::{StreamExt, wrappers::WatchStream};
use tonic::{Request, Response};

use super::{Answer, Server};
use crate::{
    api::{servers::trust_service_server::TrustService, *},
    ca::HeldCrls,
    pki,
    wire::{Stream, parse, render::bundle},
};

/// Marks a watcher whose credential could not be checked just now. A rotation does not wait for it,
/// so its stream ends soon, and it tries again.
#[derive(Clone)]
pub struct Unverified;

const UNVERIFIED_STREAM: Duration = Duration::from_secs(2);

#[tonic::async_trait]
impl TrustService for Server {
    async fn get_bundle(&self, _: Request<GetBundleRequest>) -> Answer<GetBundleResponse> {
        let WatchBundleResponse { bundle_pem, sha256, ca_id, generation, has_children } =
            bundle(self.ca.cache.state().unless_halted()?);
        Ok(Response::new(GetBundleResponse { bundle_pem, sha256, ca_id, generation, has_children }))
    }

    type WatchBundleStream = Stream<WatchBundleResponse>;

    async fn watch_bundle(
        &self,
        _: Request<WatchBundleRequest>,
    ) -> Answer<Self::WatchBundleStream> {
        let mut sent = None;
        let bundles = WatchStream::new(self.ca.cache.watch()).filter_map(move |state| {
            if let Err(error) = state.unless_halted() {
                return Some(Err(error.into()));
            }
            let news = (state.authorities.generation, state.authorities.has_children());
            (sent.replace(news) != Some(news)).then(|| Ok(bundle(&state)))
        });
        Ok(Response::new(Box::pin(bundles)))
    }

    async fn get_crl(&self, request: Request<GetCrlRequest>) -> Answer<GetCrlResponse> {
        let authority = parse::optional("authority_id", &request.get_ref().authority_id)?;
        Ok(Response::new(GetCrlResponse {
            crl_pem: pki::crl_pem(&self.ca.crls.get(authority).await?),
        }))
    }

    async fn get_crls(&self, _: Request<GetCrlsRequest>) -> Answer<GetCrlsResponse> {
        let crls_pem = String::from_utf8_lossy(&self.ca.crl_sets.get().await?.pem).into();
        Ok(Response::new(GetCrlsResponse { crls_pem, warnings: self.ca.crl_sets.warnings() }))
    }

    type ExportCrlsStream = Stream<ExportCrlsResponse>;

    async fn export_crls(
        &self,
        request: Request<ExportCrlsRequest>,
    ) -> Answer<Self::ExportCrlsStream> {
        const PART_BYTES: usize = 64 * 1024;
        let mut pem = match parse::optional("authority_id", &request.get_ref().authority_id)? {
            None => self.ca.crl_sets.get().await?.pem.clone(),
            authority => pki::crl_pem(&self.ca.crls.get(authority).await?).into(),
        };
        let parts = std::iter::from_fn(move || {
            let part =
                String::from_utf8_lossy(&pem.split_to(PART_BYTES.min(pem.len()))).into_owned();
            (!part.is_empty()).then_some(Ok(ExportCrlsResponse { part }))
        });
        Ok(Response::new(Box::pin(tokio_stream::iter(parts))))
    }

    type WatchCrlsStream = Stream<WatchCrlsResponse>;

    async fn watch_crls(
        &self,
        request: Request<WatchCrlsRequest>,
    ) -> Answer<Self::WatchCrlsStream> {
        let (_, mut extensions, request) = request.into_parts();
        let authorities = parse::each("authority_ids", &request.authority_ids)?;
        let held = HeldCrls { version: request.version, authorities };
        let sets = self.ca.crl_sets.clone();
        let messages = sets.watch(extensions.remove(), held).map(move |set| {
            let set = set?;
            Ok(WatchCrlsResponse {
                crls_pem: String::from_utf8_lossy(&set.pem).into(),
                warnings: sets.warnings(),
                version: set.version.clone(),
                authority_ids: set.authorities.iter().map(ToString::to_string).collect(),
            })
        });
        Ok(Response::new(match extensions.get::<Unverified>() {
            Some(_) => Box::pin(futures::StreamExt::take_until(messages, sleep(UNVERIFIED_STREAM))),
            None => Box::pin(messages),
        }))
    }
}
