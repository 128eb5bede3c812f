//! A webhook with a Service's Secret, and callers that connect to it without pause.

use std::{
    collections::VecDeque,
    io,
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use rustls::ClientConnection;
use serde_json::{Value, json};

use crate::harness::{ControlPlane, Webhook, decoded, eventually, trusting};

pub const INJECT: &str = "service.beta.openshift.io/inject-cabundle";

/// How late the server loads its Secret.
const SERVER_LAG: Duration = Duration::from_secs(2);
/// How late one client loads its bundle: later than the tests' propagation delay, so that only
/// the cross-certificates save it.
const CLIENT_LAG: Duration = Duration::from_secs(12);

/// Runs `story` while the API server and three kinds of client call a webhook, and asserts that
/// none of them ever failed and that the bundle never went back. `story` gets a function that
/// waits until the Secret of that moment has been served to all of them.
pub fn without_a_failure(plane: &ControlPlane, story: impl FnOnce(&dyn Fn())) {
    let webhook = install(plane);
    let (over, settled) = (AtomicBool::new(false), AtomicBool::new(false));
    let rounds = thread::scope(|scope| {
        let traffic = scope.spawn(|| call_until(&over, &settled, plane, &webhook));
        let _end = SetOnDrop(&over);
        story(&|| {
            settled.store(false, SeqCst);
            eventually("the webhook serves the latest Secret", || {
                settled.load(SeqCst) || traffic.is_finished()
            });
        });
        over.store(true, SeqCst);
        traffic.join().unwrap()
    });
    assert!(rounds > 20, "only {rounds} rounds of calls");
    assert!(webhook.calls() >= rounds, "the API server did not call the webhook");
}

/// The leaf and chain in the Service's Secret.
pub fn served_chain(plane: &ControlPlane) -> String {
    identity(plane).unwrap().0
}

fn install(plane: &ControlPlane) -> Webhook {
    plane.create_namespace("shop");
    let metadata = |name: &str, annotations: Value| json!({"name": name, "namespace": "shop", "annotations": annotations});
    let secret = json!({"service.beta.openshift.io/serving-cert-secret-name": "hook-tls"});
    plane.create(json!({"kind": "Service", "metadata": metadata("hook", secret), "spec": {"ports": [{"port": 9443}]}}));
    plane.create(
        json!({"kind": "ConfigMap", "metadata": metadata("trust", json!({INJECT: "true"}))}),
    );
    plane.create(json!({
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hook", "annotations": {INJECT: "true"}},
        "webhooks": [{
            "name": "hook.shop.example",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 30,
            "clientConfig": {"service": {"namespace": "shop", "name": "hook", "port": 9443}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["serviceaccounts"]}],
        }],
    }));
    let (chain, key) = eventually("the Secret", || identity(plane));
    let webhook = Webhook::start(plane, "shop/hook", &chain, &key);
    eventually("the bundle", || bundle(plane));
    eventually("the API server calls the webhook", || admit(plane).is_ok() && webhook.calls() > 0);
    webhook
}

fn call_until(
    over: &AtomicBool,
    settled: &AtomicBool,
    plane: &ControlPlane,
    webhook: &Webhook,
) -> usize {
    let (first, mut generation) = bundle(plane).unwrap();
    let (mut secrets, mut bundles) = (Late::new(SERVER_LAG), Late::new(CLIENT_LAG));
    let mut rounds = 0;
    while !over.load(SeqCst) {
        let latest = identity(plane).unwrap();
        let (chain, key) = secrets.load(latest.clone());
        webhook.serve(&chain, &key);
        let (fresh, now) = bundle(plane).unwrap();
        assert!(now >= generation, "the bundle went back from {generation} to {now}");
        generation = now;

        admit(plane).expect("the API server");
        handshake(webhook, &fresh).expect("a client with today's bundle");
        handshake(webhook, &bundles.load(fresh.clone()))
            .expect("a client that loads its bundle late");
        if fresh.contains(&first) {
            handshake(webhook, &first).expect("a client that never reloads");
        }
        settled.store(chain == latest.0, SeqCst);
        rounds += 1;
    }
    rounds
}

fn identity(plane: &ControlPlane) -> Option<(String, String)> {
    let data = &plane.find("Secret", "shop/hook-tls")?["data"];
    Some((decoded(&data["tls.crt"]), decoded(&data["tls.key"])))
}

fn bundle(plane: &ControlPlane) -> Option<(String, u64)> {
    let map = plane.get("ConfigMap", "shop/trust");
    let stamp = map["metadata"]["annotations"]["service-ca.dev/bundle-generation"].as_str()?;
    Some((map["data"]["service-ca.crt"].as_str()?.into(), stamp.split_once('/')?.1.parse().ok()?))
}

fn admit(plane: &ControlPlane) -> Result<(), String> {
    let account = json!({"metadata": {"name": "probe"}});
    let answer =
        plane.request("POST", "/api/v1/namespaces/shop/serviceaccounts?dryRun=All", &account);
    if answer.status == 201 { Ok(()) } else { Err(answer.body) }
}

fn handshake(webhook: &Webhook, bundle: &str) -> io::Result<()> {
    let config = Arc::new(trusting(bundle));
    let mut tls = ClientConnection::new(config, "hook.shop.svc".try_into().unwrap()).unwrap();
    let mut stream = TcpStream::connect(webhook.address())?;
    while tls.is_handshaking() {
        tls.complete_io(&mut stream)?;
    }
    Ok(())
}

/// A file as a slow reader sees it.
struct Late<T> {
    lag: Duration,
    seen: VecDeque<(Instant, T)>,
}

impl<T: Clone> Late<T> {
    fn new(lag: Duration) -> Self {
        Self { lag, seen: VecDeque::new() }
    }

    fn load(&mut self, latest: T) -> T {
        self.seen.push_back((Instant::now(), latest));
        while self.seen.get(1).is_some_and(|(at, _)| at.elapsed() >= self.lag) {
            self.seen.pop_front();
        }
        self.seen[0].1.clone()
    }
}

/// Ends a background loop when the test's own thread leaves, by a panic too.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
