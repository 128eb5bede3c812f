//! Plain calls to an API server, as the service's own account.

use std::{collections::HashSet, fs, io, ops::Range, time::Duration};

use futures::{TryStreamExt, future::join_all};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::{io::AsyncBufReadExt, sync::mpsc, task::JoinSet};
use tokio_util::io::StreamReader;

use crate::{
    harness::ControlPlane,
    https::{Origin, Protocol},
    wait::patiently,
};

pub const CONNECTIONS: usize = 16;

/// So that a plain loop is authorised and audited as the service is.
pub fn account(plane: &ControlPlane) -> Origin {
    Origin {
        address: plane.address(),
        root_pem: fs::read_to_string(plane.ca_file()).unwrap(),
        token: Some(plane.token("service-ca", "service-ca", json!({}))),
    }
}

/// Makes the requests for each number in turn, on all connections at once.
pub async fn each(
    origin: &Origin,
    numbers: Range<usize>,
    requests: impl Fn(usize) -> Vec<(Method, String, Value)>,
) {
    let mut connections = origin.connect_many(Protocol::Http1, CONNECTIONS).await;
    let shares = connections.iter_mut().enumerate().map(async |(first, connection)| {
        for number in numbers.clone().skip(first).step_by(CONNECTIONS) {
            for (method, path, body) in requests(number) {
                connection.call(method, &path, &body).await;
            }
        }
    });
    join_all(shares).await;
}

/// Each object's name, and its text at one JSON pointer, whenever it changes.
pub struct Watch {
    changes: mpsc::UnboundedReceiver<(String, String)>,
    _task: JoinSet<()>,
}

impl Watch {
    pub fn start(origin: &Origin, collection: &str, pointer: &'static str) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let task = follow(origin.clone(), collection.to_owned(), pointer, sender);
        Self { changes, _task: JoinSet::from_iter([task]) }
    }

    /// Returns once `count` more objects have shown this text.
    pub async fn until(&mut self, count: usize, wanted: &str) {
        let mut seen = HashSet::new();
        while seen.len() < count {
            let (name, text) = self.next().await;
            seen.extend((text == wanted).then_some(name));
        }
    }

    pub async fn next(&mut self) -> (String, String) {
        patiently("an object changes", self.changes.recv()).await.expect("the watch runs")
    }
}

async fn follow(
    origin: Origin,
    collection: String,
    pointer: &str,
    changes: mpsc::UnboundedSender<(String, String)>,
) {
    let mut version = "0".to_owned();
    // The API server ends a watch that falls behind.
    loop {
        let mut connection = origin.connect(Protocol::Http1).await;
        let path = format!("{collection}?watch=true&resourceVersion={version}");
        let (head, body) =
            connection.send(Method::GET, &path, "", String::new()).await.into_parts();
        // A type that was just added has no cache to watch yet.
        if head.status == StatusCode::TOO_MANY_REQUESTS {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        }
        assert!(head.status.is_success(), "{path}: {}", head.status);
        let mut lines =
            StreamReader::new(body.into_data_stream().map_err(io::Error::other)).lines();
        while let Some(line) = lines.next_line().await.unwrap() {
            let event: Value = serde_json::from_str(&line).unwrap();
            assert!(event["type"] != "ERROR", "{event}");
            let text = |at| {
                event["object"].pointer(at).and_then(Value::as_str).unwrap_or_default().to_owned()
            };
            version = text("/metadata/resourceVersion");
            changes.send((text("/metadata/name"), text(pointer))).unwrap();
        }
    }
}
