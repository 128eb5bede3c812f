use std::sync::Arc;

use super::cache::Cache;
use super::report::Reports;
use super::terminating::Terminating;
use super::{Bundles, WriteGuard};
use crate::ca::Ca;
use crate::cluster::Settings;
use crate::cluster::api::{Api, Events, OwnNamespace, Tasks, Watches};

/// What all kinds share during one term of leadership.
#[derive(Clone)]
pub struct Context {
    pub api: Api,
    pub own: OwnNamespace,
    pub ca: Arc<Ca>,
    pub settings: Arc<Settings>,
    pub events: Events,
    pub bundles: Arc<Bundles>,
    pub cache: Arc<Cache>,
    pub reports: Arc<Reports>,
    pub watches: Arc<Watches>,
    pub terminating: Arc<Terminating>,
    pub guard: Arc<WriteGuard>,
    /// They end with the term.
    pub tasks: Tasks,
}
