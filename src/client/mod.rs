//! Calls the API from Rust.
