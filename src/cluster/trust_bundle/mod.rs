//! Custom CA bundles: the TrustBundle resource, its sources and its copies.

mod resource;

pub use resource::crd;
