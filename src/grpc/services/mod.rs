//! The services, and the way from a path to one of them.

mod health;
mod istio;
mod server;
mod trust;

use std::{collections::HashSet, sync::Arc};

use anyhow::Result;
use prost_reflect::DescriptorPool;
use tonic::{Status, body::Body, service::Routes};
use tonic_health::pb::health_server::HealthServer;
use tonic_reflection::server::Builder as Reflection;
use tower::{Service, ServiceExt};

use self::{
    istio::Istio,
    server::{Answer, Server},
};
pub use self::{istio::PATH as ISTIO, trust::Unverified};
use crate::{
    api::{
        DESCRIPTORS, servers::admin_service_server::AdminServiceServer,
        servers::authority_service_server::AuthorityServiceServer,
        servers::certificate_service_server::CertificateServiceServer,
        servers::trust_service_server::TrustServiceServer,
    },
    ca::{Ca, Session},
    offload,
    wire::connect::Unary,
};

pub const ISSUE_CERTIFICATES: &str = "/serviceca.v1.CertificateService/IssueCertificates";

const MAX_MESSAGE: usize = 1024 * 1024;
/// Room for the largest CSR and names. Any open stream may buffer one.
const MAX_STREAMED_MESSAGE: usize = 128 * 1024;
/// The public requests hold a name at most, and anyone can make the server buffer one.
const MAX_PUBLIC_MESSAGE: usize = 4 * 1024;
/// What tonic answers to a message over the limit. Every other gRPC says RESOURCE_EXHAUSTED.
const OUT_OF_RANGE: &str = "11";

/// Everything that the endpoint serves.
pub struct Services {
    /// Apart from the rest, to spare issuing the router's allocations.
    certificates: CertificateServiceServer<Server>,
    rest: Routes,
    paths: HashSet<String>,
}

impl Services {
    pub fn new(ca: Arc<Ca>) -> Result<Self> {
        let server = Server { ca };
        let authorities = AuthorityServiceServer::new(server.clone());
        let admin = AdminServiceServer::new(server.clone());
        let trust = TrustServiceServer::new(server.clone());
        let health = HealthServer::new(server.clone());
        let mut rest = Routes::default()
            .add_service(authorities.max_decoding_message_size(MAX_MESSAGE))
            .add_service(admin.max_decoding_message_size(MAX_MESSAGE))
            .add_service(trust.max_decoding_message_size(MAX_PUBLIC_MESSAGE))
            .add_service(health.max_decoding_message_size(MAX_PUBLIC_MESSAGE))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_PUBLIC_MESSAGE))
            .add_service(
                reflection().build_v1alpha()?.max_decoding_message_size(MAX_PUBLIC_MESSAGE),
            );
        let mut paths = paths()?;
        if let Some(istio) = Istio::server(&server.ca) {
            rest = rest.add_service(istio);
            paths.insert(ISTIO.into());
        }
        let certificates = CertificateServiceServer::new(server);
        Ok(Self { certificates, rest: rest.prepare(), paths })
    }

    pub fn has_method(&self, path: &str) -> bool {
        self.paths.contains(path)
    }

    /// A request with a [`Unary`] among its extensions is translated, and so is its reply. An error
    /// is a gRPC status either way.
    pub async fn call(self: &Arc<Self>, mut request: http::Request<Body>) -> http::Response<Body> {
        let Some(unary) = request.extensions_mut().remove::<Unary>() else {
            return self.call_grpc(request).await;
        };
        let services = self.clone();
        let translated = async move {
            let (head, body) = request.into_parts();
            let is_admitted = head.extensions.get::<Session>().is_some();
            let limit = if is_admitted { MAX_MESSAGE } else { MAX_PUBLIC_MESSAGE };
            let mut request = unary.request(unary.read(body, limit).await?)?;
            *request.extensions_mut() = head.extensions;
            unary.reply(services.call_grpc(request).await).await
        };
        offload::scope(Box::pin(translated)).await.unwrap_or_else(Status::into_http)
    }

    async fn call_grpc(&self, request: http::Request<Body>) -> http::Response<Body> {
        let path = request.uri().path();
        let Ok(response) = if path.starts_with("/serviceca.v1.CertificateService/") {
            let limit = if path == ISSUE_CERTIFICATES { MAX_STREAMED_MESSAGE } else { MAX_MESSAGE };
            let mut service = self.certificates.clone().max_decoding_message_size(limit);
            // It is always ready, and its future is boxed already.
            offload::scope(service.call(request)).await
        } else {
            offload::scope(Box::pin(self.rest.clone().oneshot(request))).await
        };
        if response.headers().get(Status::GRPC_STATUS).is_some_and(|code| code == OUT_OF_RANGE)
            && let Some(status) = Status::from_header_map(response.headers())
        {
            return Status::resource_exhausted(status.message()).into_http();
        }
        response
    }
}

fn paths() -> Result<HashSet<String>> {
    let mut paths = HashSet::new();
    for descriptors in [
        DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ] {
        for service in DescriptorPool::decode(descriptors)?.services() {
            let name = service.full_name();
            paths.extend(service.methods().map(|method| format!("/{name}/{}", method.name())));
        }
    }
    Ok(paths)
}

fn reflection() -> Reflection<'static> {
    Reflection::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        // With these grpcurl prints an error's details as fields.
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
}
