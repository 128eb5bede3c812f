//! Real servers and tools for the tests. All of it is synchronous, stays on loopback, and stops
//! when it is dropped.

mod clock;
mod control_plane;
mod hsm;
mod http;
mod issuer;
mod istio;
mod jws;
mod length;
mod network;
mod objects;
mod pods;
mod process;
mod sds;
mod service;
mod tls;
mod tool;
mod tpm;
mod vault;
mod wait;
mod webhook;

pub use clock::{FakeClock, libfaketime};
pub use control_plane::ControlPlane;
pub use hsm::Hsm;
pub use http::{Response, connect_from, exchange, https, https_over};
pub use issuer::{Issuer, JwtKey};
pub use istio::{IstioRequest, mesh_pod, mesh_token};
pub use jws::{AccountKey, base64url, hashed, sha256_hex};
pub use length::{rounds, seed};
pub use network::{OWN_ADDRESS, in_own_network};
pub use objects::decoded;
pub use pods::{pod, pod_request};
pub use process::{Process, free_port, last_lines};
pub use sds::secrets;
pub use service::{Refusal, Service, ServiceBuilder};
pub use tls::trusting;
pub use tool::{Output, Run, binary, run, tool};
pub use tpm::Tpm;
pub use vault::secluded;
pub use wait::{eventually, throughout};
pub use webhook::Webhook;
