//! The gRPC and HTTP interfaces.
