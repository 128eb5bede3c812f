//! What each URL does, once its request's signature has been checked.

pub mod accounts;
pub mod certificates;
pub mod challenges;
pub mod orders;
pub mod renewal;
