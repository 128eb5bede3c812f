//! The messages, clients and servers of the gRPC package `serviceca.v1`.

tonic::include_proto!("serviceca.v1");

/// What reflection serves.
pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
