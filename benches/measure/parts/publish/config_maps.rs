//! The annotated ConfigMaps, and what a watch shows of them.

use std::{
    collections::HashMap,
    fs, io,
    time::{Duration, Instant},
};

use futures::{TryStreamExt, future::join_all};
use http::Method;
use serde_json::{Value, json};
use tokio::{io::AsyncBufReadExt, sync::mpsc, task::JoinSet};
use tokio_util::io::StreamReader;

use crate::{
    harness::ControlPlane,
    https::{Origin, Protocol},
    wait::patiently,
};

pub const CONNECTIONS: usize = 16;
/// What the targets' names start with.
pub const TARGET: &str = "target-";
const COLLECTION: &str = "/api/v1/namespaces/default/configmaps";
const KEY: &str = "service-ca.crt";

pub struct ConfigMaps {
    targets: usize,
    newcomers: Vec<String>,
    /// As the service's own account, so that the plain loop is authorised and audited alike.
    /// Each use connects anew, since the API server closes connections that sit idle.
    origin: Origin,
    changes: mpsc::UnboundedReceiver<(String, String)>,
    /// By name, the content last seen.
    seen: HashMap<String, String>,
    _watch: JoinSet<()>,
}

impl ConfigMaps {
    pub async fn create(plane: &ControlPlane, targets: usize) -> Self {
        let origin = Origin {
            address: plane.address(),
            root_pem: fs::read_to_string(plane.ca_file()).unwrap(),
            token: Some(plane.token("service-ca", "service-ca", json!({}))),
        };
        let (sender, changes) = mpsc::unbounded_channel();
        let maps = Self {
            targets,
            newcomers: Vec::new(),
            origin: origin.clone(),
            changes,
            seen: HashMap::new(),
            _watch: JoinSet::from_iter([watch(origin, sender)]),
        };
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
            let (name, held) = self.next_change().await;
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
            let (name, held) = self.next_change().await;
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

    async fn next_change(&mut self) -> (String, String) {
        patiently("a ConfigMap changes", self.changes.recv()).await.expect("the watch runs")
    }

    async fn for_each_target(&self, request: impl Fn(&str) -> (Method, String, Value)) {
        let mut connections = self.origin.connect_many(Protocol::Http1, CONNECTIONS).await;
        let shares = connections.iter_mut().enumerate().map(async |(first, connection)| {
            for number in (first..self.targets).step_by(CONNECTIONS) {
                let (method, path, body) = request(&format!("{TARGET}{number}"));
                connection.call(method, &path, &body).await;
            }
        });
        join_all(shares).await;
    }
}

fn annotated(name: &str) -> Value {
    let annotations = json!({"service.beta.openshift.io/inject-cabundle": "true"});
    json!({"metadata": {"name": name, "annotations": annotations}})
}

/// Sends each ConfigMap's name and content whenever it changes.
async fn watch(origin: Origin, changes: mpsc::UnboundedSender<(String, String)>) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut version = "0".to_owned();
    // The API server ends a watch that falls behind.
    loop {
        let mut connection = origin.connect(Protocol::Http1).await;
        let path = format!("{COLLECTION}?watch=true&resourceVersion={version}");
        let body = connection.open(Method::GET, &path, &Value::Null).await;
        let mut lines =
            StreamReader::new(body.into_data_stream().map_err(io::Error::other)).lines();
        while let Some(line) = lines.next_line().await.unwrap() {
            let event: Value = serde_json::from_str(&line).unwrap();
            assert!(event["type"] != "ERROR", "{event}");
            let (metadata, data) = (&event["object"]["metadata"], &event["object"]["data"]);
            version = text(&metadata["resourceVersion"]);
            changes.send((text(&metadata["name"]), text(&data[KEY]))).unwrap();
        }
    }
}
