//! The annotated ConfigMaps, and what a watch shows of them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use http::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{Watch, account, each},
    harness::ControlPlane,
    https::{Origin, Protocol},
};

/// What the targets' names start with.
pub const TARGET: &str = "target-";
const COLLECTION: &str = "/api/v1/namespaces/default/configmaps";
const KEY: &str = "service-ca.crt";

pub struct ConfigMaps {
    targets: usize,
    newcomers: Vec<String>,
    /// Each use connects anew, since the API server closes connections that sit idle.
    origin: Origin,
    watch: Watch,
    /// By name, the content last seen.
    seen: HashMap<String, String>,
}

impl ConfigMaps {
    pub async fn create(plane: &ControlPlane, targets: usize) -> Self {
        let origin = account(plane);
        let watch = Watch::start(&origin, COLLECTION, "/data/service-ca.crt");
        let maps = Self { targets, newcomers: Vec::new(), origin, watch, seen: HashMap::new() };
        maps.for_each_target(|name| (Method::POST, COLLECTION.into(), annotated(name))).await;
        maps
    }

    pub async fn patch_targets(&self, content: &str) {
        let patch = json!({"data": {KEY: content}});
        self.for_each_target(|name| (Method::PATCH, format!("{COLLECTION}/{name}"), patch.clone()))
            .await;
    }

    /// Returns once `count` of the targets have been seen to hold `content`.
    pub async fn wait_for_targets(&mut self, count: usize, content: &str) {
        let holds = |name: &str, held: &str| name.starts_with(TARGET) && held == content;
        let mut holders = self.seen.iter().filter(|(name, held)| holds(name, held)).count();
        while holders < count {
            let (name, held) = self.watch.next().await;
            holders += usize::from(holds(&name, &held));
            let before = self.seen.insert(name.clone(), held);
            holders -= usize::from(before.is_some_and(|held| holds(&name, &held)));
        }
    }

    /// Creates another annotated ConfigMap, and returns how long its bundle took.
    pub async fn serve_newcomer(&mut self, bundle: &str) -> Duration {
        let name = format!("newcomer-{}", self.seen.len());
        let mut connection = self.origin.connect(Protocol::Http1).await;
        let start = Instant::now();
        connection.call(Method::POST, COLLECTION, &annotated(&name)).await;
        while self.seen.get(&name).is_none_or(|held| held != bundle) {
            let (name, held) = self.watch.next().await;
            self.seen.insert(name, held);
        }
        self.newcomers.push(name);
        start.elapsed()
    }

    pub async fn delete_newcomers(&mut self) {
        let mut connection = self.origin.connect(Protocol::Http1).await;
        for name in self.newcomers.drain(..) {
            let path = format!("{COLLECTION}/{name}");
            connection.call(Method::DELETE, &path, &Value::Null).await;
        }
    }

    async fn for_each_target(&self, request: impl Fn(&str) -> (Method, String, Value)) {
        each(&self.origin, 0..self.targets, |number| vec![request(&format!("{TARGET}{number}"))])
            .await;
    }
}

fn annotated(name: &str) -> Value {
    let annotations = json!({"service.beta.openshift.io/inject-cabundle": "true"});
    json!({"metadata": {"name": name, "annotations": annotations}})
}
