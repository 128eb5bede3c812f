//! What the TLS endpoints share, and a look at somebody else's.

mod certificate;
mod connections;
mod recorder;

pub use self::{
    certificate::ServingCertificate,
    connections::{Call, Connection, Connections},
    recorder::Recorder,
};
