//! The gRPC server.
//!
//! A call passes through [`listener`] (TLS and HTTP/2), [`dispatch`] (the CA's admission) and one
//! of the [`services`], which turns wire types into domain types with [`parse`] and back with
//! [`render`].

mod body;
mod certificate;
mod coalescing;
mod connections;
mod dispatch;
mod listener;
mod parse;
mod render;
mod services;
mod signpost;
mod status;

pub use certificate::ServingCertificate;
pub use listener::Server;
