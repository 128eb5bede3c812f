//! The shipped pod, run as a kubelet would run it, and the manual's recipes against it.

use std::{env, fs, path::Path};

use serde_json::json;

use super::{WEBHOOKS, kubelet::Pod, manifests, parse, recipe, repository, text, the};
use crate::harness::{ControlPlane, Process, Run, decoded, eventually, run, tool};

const CONTAINER: &str = "service-ca";

#[test]
fn the_pod_serves_its_operator_and_its_agents_and_comes_back_from_a_lost_volume() {
    let plane = ControlPlane::start();
    plane.install(&[]);
    let stateful_set = plane.get("StatefulSet", "service-ca/service-ca");
    let pod = Pod::create(&plane, &stateful_set);
    let serve = start(&pod);
    let root = eventually("the root is published", || published_root(&plane));
    assert!(plane.find("Secret", "service-ca/service-ca-seal").is_some());
    assert!(!pod.path("/var/lib/service-ca/data/seal.key").exists(), "the key is beside the store");
    eventually("all is well", || pod.exec(CONTAINER, "status").run().result());

    // In place of the port forward, which needs a node.
    let call = recipe("The first admin call from a workstation");
    let answers = shell(&plane, &call.replace("localhost", &pod.ip()));
    assert!(
        answers.contains("AUTHORITY_STATE_ACTIVE") && answers.contains("All is well"),
        "{answers}"
    );

    the_agent_example_gets_and_renews_its_certificate(&plane, &pod);

    let passphrase = b"a long passphrase\n";
    let backup = pod.exec(CONTAINER, "backup --out - --passphrase-file -").feed(passphrase);
    assert!(backup.succeeded(), "{backup:?}");
    assert!(serve.terminate().success());
    plane.delete("Secret", "service-ca/service-ca-seal");

    let pod = Pod::create(&plane, &stateful_set);
    let serve = pod.start(CONTAINER);
    serve.wait_for("advice to restore", || serve.log().contains("restore").then_some(()));
    assert!(pod.passes("livenessProbe") && !pod.passes("readinessProbe"));
    let input = [passphrase, backup.bytes.as_slice()].concat();
    pod.exec(CONTAINER, "restore - --passphrase-file -").feed(input).ok();
    serve.wait_for("serve carries on", || pod.passes("readinessProbe").then_some(()));
    assert_eq!(pod.exec(CONTAINER, "bundle").run().ok(), root);
    assert!(pod.exec(CONTAINER, "list").run().ok().contains("web.shop.svc"));
    assert_eq!(published_root(&plane), Some(root));
}

fn the_agent_example_gets_and_renews_its_certificate(plane: &ControlPlane, ca: &Pod) {
    plane.create_namespace("shop");
    let example = repository("deploy/examples/agent.yaml");
    plane.kubectl(&["apply", "-n", "shop", "-f", example.to_str().unwrap()]);
    eventually("injection", || plane.get("ConfigMap", "shop/web-roots")["data"].is_object());
    let pod = Pod::create(plane, &plane.get("Deployment", "shop/web"));
    let (certificate, roots) = (pod.path("/tls/tls.crt"), pod.path("/tls/ca.crt"));
    let serial = || {
        let mut verify = tool("openssl");
        verify.args(["verify", "-verify_hostname", "web.shop.svc", "-CAfile"]);
        verify.args([&roots, &certificate]).run().ok();
        run("openssl", &["x509", "-noout", "-serial", "-in", certificate.to_str().unwrap()])
    };

    pod.command("first-certificate").run().ok();
    let first = serial();
    let sidecar = pod.start("renewal");
    ca.exec(CONTAINER, &format!("revoke {first}")).run().ok();
    sidecar.wait_for("a new certificate", || (serial() != first).then_some(()));
    assert!(sidecar.terminate().success());
}

#[test]
fn without_the_installer_it_creates_nothing_of_its_own_and_still_does_its_work() {
    let plane = ControlPlane::start();
    let flags =
        format!("--initial-secret corp --manage-webhooks {WEBHOOKS} -- --disable-installer");
    let printed = manifests(&flags);
    let (prerequisites, rest): (Vec<_>, Vec<_>) = parse(&printed).into_iter().partition(|object| {
        object["kind"] == "CustomResourceDefinition" || object["webhooks"].is_array()
    });
    plane.apply(json!({"apiVersion": "v1", "kind": "List", "items": rest}));
    let corp = shell(
        &plane,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /CN=corp \
           -addext keyUsage=critical,keyCertSign,cRLSign -keyout tls.key -out tls.crt
         kubectl -n service-ca create secret tls corp --cert tls.crt --key tls.key >&2
         cat tls.crt",
    );

    let pod = Pod::create(&plane, &the("StatefulSet", &printed));
    let keyless = pod.start(CONTAINER);
    keyless.wait_for("the seal key is named", || {
        keyless.log().contains("service-ca-seal").then_some(())
    });
    keyless.kill();
    assert_eq!(plane.writes(), []);
    shell(&plane, recipe("Without the installer").lines().last().unwrap());
    let serve = start(&pod);
    assert_eq!(eventually("the root is published", || published_root(&plane)), corp);
    for missing in ["TrustBundle", text(&prerequisites[1]["metadata"]["name"])] {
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
    let (kind, name) = (&prerequisites[1]["kind"], &prerequisites[1]["metadata"]["name"]);
    eventually("the applied webhook gets the bundle", || {
        decoded(&plane.get(text(kind), text(name))["webhooks"][0]["clientConfig"]["caBundle"])
            == corp
    });
    let created = plane.writes().into_iter().filter(|write| write.verb == "create");
    for write in created.filter(|write| write.resource != "events") {
        assert!(["service-ca-root", "web-tls"].contains(&&*write.name), "{write:?}");
    }

    // The store has the CA now, so the unsealed copy can go.
    assert!(serve.terminate().success());
    for file in ["tls.crt", "tls.key"] {
        fs::remove_file(pod.path("/etc/service-ca/initial").join(file)).unwrap();
    }
    let _serve = start(&pod);
    assert_eq!(pod.exec(CONTAINER, "bundle").run().ok(), corp);
}

pub fn start(pod: &Pod) -> Process {
    let serve = pod.start(CONTAINER);
    serve.wait_for("the pod is ready", || pod.passes("readinessProbe").then_some(()));
    serve
}

fn published_root(plane: &ControlPlane) -> Option<String> {
    let root = plane.find("ConfigMap", "service-ca/service-ca-root")?;
    root["data"]["service-ca.crt"].as_str().map(Into::into)
}

/// Runs commands as an operator would, in an empty folder with service-ca on the path.
fn shell(plane: &ControlPlane, script: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_service-ca")).parent().unwrap();
    let path = format!("{}:{}", built.display(), env::var("PATH").unwrap());
    let mut bash = plane.tool("bash");
    bash.current_dir(&dir).env("PATH", path).args(["-euo", "pipefail", "-c", script]).run().ok()
}
