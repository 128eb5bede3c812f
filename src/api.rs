//! The messages and clients of the gRPC package `serviceca.v1`, with everything that it has today.
//!
//! The types grow with the API, so start a request from its default:
//!
//! ```no_run
//! use service_ca::api::{CreateTokenRequest, admin_service_client::AdminServiceClient};
//!
//! # async fn example(client: service_ca::client::Client) -> Result<(), service_ca::client::Error> {
//! let mut request = CreateTokenRequest::default();
//! request.name = "shop".into();
//! request.allowed_names = vec!["*.shop.svc".into()];
//! AdminServiceClient::new(client.connect().await?).create_token(request).await?;
//! # Ok(()) }
//! ```
//!
//! Listing every field does not compile:
//!
//! ```compile_fail,E0639
//! service_ca::api::DeleteTokenRequest { name: "shop".into() };
//! ```

include!(concat!(env!("OUT_DIR"), "/api/serviceca.v1.rs"));

/// Not public, since a new method would break whoever implements a trait.
pub(crate) mod servers {
    include!(concat!(env!("OUT_DIR"), "/servers/serviceca.v1.rs"));
}

/// What reflection serves.
pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
