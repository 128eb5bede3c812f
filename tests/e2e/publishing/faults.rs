//! An API server that is away, slow or unwilling.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use super::*;
use crate::harness::{Process, free_port, rounds};

#[test]
fn the_publisher_catches_up_after_each_fault() {
    (0..rounds(1)).for_each(|_| kill_and_stall_the_api_server());
}

fn kill_and_stall_the_api_server() {
    let mut plane = ControlPlane::start();
    let service = plane.service().args(["--propagation-delay", "1s"]).start();
    plane.create(config_map("default/trust"));
    wait_for_bundle(&plane, &service, "default/trust");
    let issue = || {
        service
            .grpcurl("CertificateService/IssueCertificate", json!({"dnsNames": ["a.test"]}))
            .unwrap()
    };
    let is_prepared = || status(&service)["authorities"].to_string().contains("PREPARED");

    plane.api_server().kill();
    wait_for_problem(&service, "cannot be reached");
    issue();
    prepare_rotation(&service);
    throughout(Duration::from_secs(2), "the rotation waits for the cluster", is_prepared);
    plane.restart_api_server();
    plane.create(config_map("default/after-restart"));
    eventually("the rotation goes on", || !is_prepared());
    wait_for_bundle(&plane, &service, "default/trust");
    wait_for_bundle(&plane, &service, "default/after-restart");
    settle(&service);

    plane.api_server().pause();
    issue();
    wait_for_problem(&service, "did not answer in time");
    plane.api_server().resume();
    plane.patch("ConfigMap", "default/trust", json!({"data": null}));
    wait_for_bundle(&plane, &service, "default/trust");
    settle(&service);
}

#[test]
fn refusals_are_reported_and_met_with_backoff() {
    let plane = ControlPlane::start();
    let port = free_port();
    let mut command = tool("kubectl");
    command.arg("--kubeconfig").arg(plane.install(&[])).args([
        "proxy",
        "--address=127.0.0.1",
        &format!("--port={port}"),
    ]);
    let proxy = Process::spawn(command);
    proxy.wait_for("kubectl proxy listens", || TcpStream::connect(("127.0.0.1", port)).ok());
    let relay = Relay::start(([127, 0, 0, 1], port).into());
    let builder = Service::builder();
    let kubeconfig = json!({
        "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", relay.address)}}],
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        "current-context": "relay",
    });
    fs::write(builder.dir().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let service = builder.args(["--kubeconfig", "kubeconfig"]).start();
    settle(&service);

    for (round, code) in (0..rounds(1)).flat_map(|round| [429, 410, 403].map(|code| (round, code)))
    {
        let began = Instant::now();
        relay.answer(Some(code));
        let name = format!("default/during-{code}-{round}");
        plane.create(config_map(&name));
        wait_for_problem(&service, &format!("refused with {code}"));
        throughout(Duration::from_secs(2), "it stays ready", || {
            service.get("/readyz").status == 200
        });
        let refused = relay.answer(None);
        // A dozen watches, each pausing longer and longer. Without pauses there would be thousands.
        assert!(
            refused < 100 + 15 * began.elapsed().as_secs(),
            "{refused} requests in {:?}",
            began.elapsed()
        );
        wait_for_bundle(&plane, &service, &name);
        settle(&service);
    }

    let rules = plane.get("ClusterRole", "service-ca")["rules"].clone();
    let mut fewer = rules.as_array().unwrap().clone();
    fewer.retain(|rule| rule["apiGroups"][0] != "admissionregistration.k8s.io");
    plane.patch("ClusterRole", "service-ca", json!({"rules": fewer}));
    eventually("the missing permission is in the status", || {
        // A watch that is open keeps its permission.
        relay.answer(None);
        thread::sleep(Duration::from_secs(1));
        status(&service)["problems"]
            .to_string()
            .contains("cannot watch validatingwebhookconfigurations")
    });
    service.wait_for_log("is forbidden");
    plane.create(webhooks(VALIDATING, "hook", "pods", &["a"]));
    plane.create(config_map("default/during-403"));
    wait_for_bundle(&plane, &service, "default/during-403");
    plane.patch("ClusterRole", "service-ca", json!({"rules": rules}));
    wait_for_ca_bundles(&plane, &service, VALIDATING, "hook", 1);
}

/// Passes connections on, or answers as a real API server cannot be made to at will.
struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<RelayState>>,
}

#[derive(Default)]
struct RelayState {
    code: Option<u16>,
    refused: u64,
    open: Vec<TcpStream>,
    stopped: bool,
}

impl Relay {
    fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !state.lock().unwrap().stopped)
            {
                let state = state.clone();
                thread::spawn(move || Self::serve(client, upstream, &state).ok());
            }
        });
        relay
    }

    /// Cuts every connection and sets the answer to new ones. Returns how many were refused since the last call.
    fn answer(&self, code: Option<u16>) -> u64 {
        let mut state = self.state.lock().unwrap();
        state.code = code;
        for connection in state.open.drain(..) {
            connection.shutdown(Shutdown::Both).ok();
        }
        std::mem::take(&mut state.refused)
    }

    fn serve(
        mut client: TcpStream,
        upstream: SocketAddr,
        state: &Mutex<RelayState>,
    ) -> io::Result<()> {
        let mut state = state.lock().unwrap();
        if let Some(code) = state.code {
            state.refused += 1;
            drop(state);
            let _request = client.read(&mut [0; 65536])?;
            let body =
                json!({"kind": "Status", "code": code, "message": format!("refused with {code}")})
                    .to_string();
            return write!(
                client,
                "HTTP/1.1 {code} Refused\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
        let mut server = TcpStream::connect(upstream)?;
        state.open.extend([client.try_clone()?, server.try_clone()?]);
        drop(state);
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || {
            io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)).ok()
        });
        io::copy(&mut client, &mut server)?;
        server.shutdown(Shutdown::Both)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.answer(None);
        self.state.lock().unwrap().stopped = true;
        // Wakes the accepting thread.
        TcpStream::connect(self.address).ok();
    }
}
