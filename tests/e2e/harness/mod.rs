//! Real servers and tools for the tests. All of it is synchronous, stays on loopback, and stops
//! when it is dropped.

mod control_plane;
mod http;
mod objects;
mod process;
mod service;
mod tool;
mod wait;
mod webhook;

pub use control_plane::{ApiRequest, ControlPlane};
pub use http::Response;
pub use objects::decoded;
pub use process::{Process, free_port};
pub use service::{Refusal, Service, ServiceBuilder};
pub use tool::{Output, Run, binary, locate, run, tool, unprivileged};
pub use wait::{eventually, eventually_within, throughout};
pub use webhook::Webhook;
