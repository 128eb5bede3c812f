//! What is measured. Each part starts its own servers and prints its own rows.

pub mod certificates;
pub mod issue;
pub mod pods;
pub mod postgres;
pub mod publish;
pub mod revoke;
pub mod scale;
pub mod streams;
