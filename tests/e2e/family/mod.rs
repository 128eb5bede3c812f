//! One root for many clusters: a parent and its children.

mod clusters;
mod handshakes;
mod leaks;
mod life;
mod limits;
mod relay;

use std::{fs, net::SocketAddr};

use serde_json::Value;

use crate::{
    commands::{read, says, spawn, verifies, write},
    harness::{Output, Service, ServiceBuilder, eventually},
};

const BRISK: &str = "--propagation-delay=1s";

/// Tries again while the endpoint's certificate and the data directory catch up with a change.
fn cli(service: &Service, line: &str) -> Output {
    eventually("the service is verified", || {
        let output = service.cli(&Vec::from_iter(line.split_whitespace()));
        if output.stderr.contains("cannot verify") { Err(output) } else { Ok(output) }
    })
}

fn status(service: &Service) -> Value {
    let output = cli(service, "status -o json");
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[track_caller]
fn until_status(service: &Service, field: &str, text: &str) {
    eventually(&format!("{field} has {text:?}"), || {
        let found = status(service)[field].to_string();
        found.contains(text).then_some(()).ok_or(found)
    });
}

/// Makes a token for the names below `NAME.test` and the usual endpoint, and gives its secret.
fn child_token(parent: &Service, name: &str, flags: &str) -> String {
    let names = format!("*.{name}.test,localhost,127.0.0.1");
    cli(parent, &format!("token create {name} --role subordinate --allow {names} {flags}")).ok()
}

/// The flags of a child that reaches the parent at `address`, and has its secret in `parent.token`.
fn child_flags(parent: &Service, address: SocketAddr) -> [String; 4] {
    let fingerprint = status(parent)["fingerprint"].as_str().unwrap().to_owned();
    [
        format!("--parent={address}"),
        format!("--parent-fingerprint={fingerprint}"),
        "--parent-token-file=parent.token".into(),
        BRISK.into(),
    ]
}

fn child_of(builder: ServiceBuilder, parent: &Service, name: &str, flags: &str) -> ServiceBuilder {
    fs::write(builder.dir().join("parent.token"), child_token(parent, name, flags)).unwrap();
    builder.args(child_flags(parent, parent.address()))
}

pub fn child(parent: &Service, name: &str, flags: &str) -> Service {
    child_of(Service::builder(), parent, name, flags).start()
}

/// The authority that signs.
fn active(service: &Service) -> Value {
    eventually("an authority signs", || {
        let all = status(service)["authorities"].take();
        all.as_array()?.iter().find(|it| it["state"] == "AUTHORITY_STATE_ACTIVE").cloned()
    })
}

fn is_under(child: &Service, root: &Value) -> bool {
    let pem = active(child)["certificate_pem"].as_str().unwrap().to_owned();
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).unwrap();
    pem.parse_x509().unwrap().issuer().to_string().contains(root["id"].as_str().unwrap())
}

/// Waits until the child signs under the parent's active root, and has its bundle.
#[track_caller]
fn until_following(child: &Service, parent: &Service) {
    eventually("the child follows its parent", || {
        is_under(child, &active(parent)) && child.get("/ca.crt").body == parent.get("/ca.crt").body
    });
}

/// Whether OpenSSL accepts the chain in a folder of `holder` under today's bundle of `verifier`.
fn is_accepted(holder: &Service, folder: &str, verifier: &Service) -> bool {
    write(holder, "theirs.crt", verifier.get("/ca.crt").body);
    verifies(holder, folder, "theirs.crt")
}

/// Waits until the parent's only child has reported its newest bundle.
#[track_caller]
fn until_reported(parent: &Service) {
    eventually("the child is as far", || {
        let status = status(parent);
        status["children"][0]["generation"] == status["generation"]
    });
}
