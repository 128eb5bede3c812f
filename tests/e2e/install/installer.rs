//! `--disable-installer`. What needs a pod is in `tests/pods`.

use serde_json::json;

use super::{WEBHOOKS, manifests, parse, text};
use crate::harness::{ControlPlane, Service, decoded, eventually};

#[test]
fn without_the_installer_it_creates_nothing_of_its_own_and_still_does_its_work() {
    let plane = ControlPlane::start();
    let printed = manifests(&format!("--manage-webhooks {WEBHOOKS} -- --disable-installer"));
    let (prerequisites, rest): (Vec<_>, Vec<_>) = parse(&printed).into_iter().partition(|object| {
        object["kind"] == "CustomResourceDefinition" || object["webhooks"].is_array()
    });
    plane.apply(json!({"apiVersion": "v1", "kind": "List", "items": rest}));
    let kubeconfig = plane.kubeconfig_of("service-ca", "service-ca");
    let flags = ["--disable-installer", "--manage-webhooks", WEBHOOKS, "--kubeconfig"];
    let service = Service::builder().args(flags).arg(kubeconfig).start();
    let serve = service.process();
    for missing in ["TrustBundle", text(&prerequisites[2]["metadata"]["name"])] {
        let warns = |line: &str| line.contains("WARN") && line.contains(missing);
        serve.wait_for(&format!("a warning names {missing}"), || {
            serve.log().lines().any(warns).then_some(())
        });
    }

    plane.create(json!({"kind": "Service", "spec": {"ports": [{"port": 443}]}, "metadata": {
        "namespace": "default", "name": "web", "annotations": {
            "service.beta.openshift.io/serving-cert-secret-name": "web-tls",
            "service-ca.dev/lifetime": "10s"}}}));
    let leaf = || Some(plane.find("Secret", "default/web-tls")?["data"]["tls.crt"].clone());
    let first = eventually("a certificate", leaf);
    eventually("its renewal", || leaf().is_some_and(|leaf| leaf != first));

    plane.apply(json!({"apiVersion": "v1", "kind": "List", "items": prerequisites}));
    let (kind, name) = (&prerequisites[2]["kind"], &prerequisites[2]["metadata"]["name"]);
    eventually("the applied webhook gets the bundle", || {
        decoded(&plane.get(text(kind), text(name))["webhooks"][0]["clientConfig"]["caBundle"])
            == service.bundle()
    });
    let created = plane.writes().into_iter().filter(|write| write.verb == "create");
    for write in created.filter(|write| write.resource != "events") {
        assert!(["service-ca-root", "web-tls"].contains(&&*write.name), "{write:?}");
    }
}
