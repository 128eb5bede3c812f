//! The gRPC server.
//!
//! A call passes through [`listener`] (TLS and HTTP/2), [`gate`] (credentials and limits) and one
//! of the [`services`], which turns wire types into domain types with [`parse`] and back with
//! [`render`].

mod body;
mod coalescing;
mod connections;
mod gate;
mod identity;
mod listener;
mod parse;
mod render;
mod services;
mod status;

pub use identity::Identity;
pub use listener::Server;
