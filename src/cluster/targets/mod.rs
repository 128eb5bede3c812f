//! The kinds of object that the publisher keeps right, a folder each.

mod crd;
pub mod injection;
mod managed_webhook;
pub mod root;
mod serving;
mod trust_bundle;
mod workload;

use serde_json::{Value, json};

pub use self::managed_webhook::load as load_webhooks;
use super::reconcile::Context;

/// Starts every kind, for one term.
pub fn start(context: &Context) {
    root::start(context);
    injection::start(context);
    serving::start(context);
    trust_bundle::start(context);
    context.tasks.spawn(workload::run(context.clone()));
    context.tasks.spawn(managed_webhook::run(context.clone()));
    for crd in crds() {
        context.tasks.spawn(crd::install(context.clone(), crd));
    }
}

/// The definitions of our own resource types.
pub fn crds() -> Vec<Value> {
    vec![json!(trust_bundle::crd())]
}
