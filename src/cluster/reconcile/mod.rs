//! The reconcile loop that every kind of target shares.
//!
//! A [`Kind`] says which objects are its targets and how to put one right. Its [`Controller`] calls it when a target
//! appears or changes, when something that it read through the [`Target`] changes, and when the CA does.

mod bundles;
mod cache;
mod context;
mod controller;
mod guard;
mod history;
mod kind;
mod outcome;
mod queue;
mod report;
mod stamp;
mod target;
mod terminating;
mod tracker;
mod worklist;

pub use self::{
    bundles::{Bundles, Content, Named},
    context::Context,
    controller::Controller,
    guard::WriteGuard,
    kind::Kind,
    outcome::{Failure, Outcome},
    stamp::Stamp,
    target::Target,
};
