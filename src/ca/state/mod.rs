//! This process's copy of the store's control record, and who is woken when it changes.

mod mirror;
mod repair;
mod snapshot;
mod subscriptions;

pub use self::{
    mirror::{ATTEMPTS, Mirror},
    repair::{Repair, describe_gap, repair_change},
    snapshot::{State, TokenIndex},
    subscriptions::{Subscription, Subscriptions},
};
