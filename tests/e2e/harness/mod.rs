//! Real servers and tools for the tests. All of it is synchronous, stays on loopback, and stops
//! when it is dropped.

mod control_plane;
mod http;
mod length;
mod objects;
mod pods;
mod process;
mod service;
mod tls;
mod tool;
mod wait;
mod webhook;

pub use control_plane::ControlPlane;
pub use http::Response;
pub use length::{rounds, seed};
pub use objects::decoded;
pub use pods::{pod, pod_request};
pub use process::{Process, free_port};
pub use service::{Refusal, Service, ServiceBuilder};
pub use tls::trusting;
pub use tool::{Output, Run, binary, run, tool};
pub use wait::{eventually, throughout};
pub use webhook::Webhook;
