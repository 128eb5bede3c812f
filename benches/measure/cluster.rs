//! Plain calls to an API server, as the service's own account.

use std::{fs, io};

use futures::TryStreamExt;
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

/// So that a plain loop is authorised and audited as the service is.
pub fn account(plane: &ControlPlane) -> Origin {
    Origin {
        address: plane.address(),
        root_pem: fs::read_to_string(plane.ca_file()).unwrap(),
        token: Some(plane.token("service-ca", "service-ca", json!({}))),
    }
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
        let body = connection.open(Method::GET, &path, &Value::Null).await;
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
