use std::net::TcpStream;

use serde_json::json;

use super::{cli, json, openssl, read, says, write};
use crate::harness::{
    ControlPlane, Process, Service, Webhook, decoded, eventually, free_port, tool,
};

/// OpenSSL serving the leaf in a folder, with its intermediates or without.
fn serve(service: &Service, folder: &str, whole_chain: bool) -> (Process, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let mut line =
        format!("s_server -www -accept {address} -cert {folder}/tls.crt -key {folder}/tls.key");
    if whole_chain {
        line += &format!(" -cert_chain {folder}/tls.crt");
    }
    let mut command = tool("openssl");
    command.current_dir(service.dir()).args(line.split(' '));
    let server = Process::spawn(command);
    server.wait_for("it listens", || TcpStream::connect(&address).ok());
    (server, format!("doctor {address} --name web.svc"))
}

#[track_caller]
fn finds(service: &Service, line: &str, fault: &str, fix: &str) {
    let report = cli(service, line);
    assert_eq!(report.code, Some(1), "{report:?}");
    let lines: Vec<_> = report.stdout.lines().collect();
    let found = |pair: &[&str]| {
        pair[0].contains("FAULT") && pair[0].contains(fault) && pair[1].contains(fix)
    };
    assert!(lines.windows(2).any(found), "expected {fault:?} with {fix:?}: {report:?}");
}

#[test]
fn doctor_names_each_cause_of_a_failed_handshake_and_its_fix() {
    let service = Service::start(&[]);
    cli(&service, "issue web.svc --out brief --lifetime 5s").ok();
    cli(&service, "issue web.svc --out old").ok();
    let (_server, old) = serve(&service, "old", false);
    assert_eq!(json(&service, &format!("{old} --bundle old/ca.crt"))["healthy"], true);
    finds(&service, &old.replace("web.svc", "db.svc"), "not for db.svc", "issue db.svc");
    finds(&service, &format!("doctor 127.0.0.1:{}", free_port()), "no handshake", "address");

    std::fs::create_dir(service.dir().join("own")).unwrap();
    let own =
        "-subj /CN=own -addext subjectAltName=DNS:web.svc -keyout own/tls.key -out own/tls.crt";
    openssl(&service, &format!("req -x509 -newkey ed25519 -nodes {own}")).ok();
    let (_server, own) = serve(&service, "own", false);
    finds(&service, &own, "signed by itself", "issue web.svc");
    finds(&service, &format!("{old} --bundle own/tls.crt"), "lacks its root", "bundle --out");

    cli(&service, "rotate --force").ok();
    cli(&service, "issue web.svc --out new").ok();
    let (_server, bare) = serve(&service, "new", false);
    finds(&service, &format!("{bare} --bundle old/ca.crt"), "cross-certificate", "--pem");
    let (_server, whole) = serve(&service, "new", true);
    says(cli(&service, &format!("{whole} --bundle old/ca.crt")).ok(), "No fault found.");

    let (_server, brief) = serve(&service, "brief", false);
    eventually("it expires", || cli(&service, &brief).stdout.contains("it expired"));
    cli(&service, "revoke old/tls.crt").ok();
    finds(&service, &old, "revoked", "reload the server");
    let signer = json(&service, "show old/tls.crt")["certificate"]["authority_id"].clone();
    cli(&service, &format!("retire --force {}", signer.as_str().unwrap())).ok();
    finds(&service, &old, "is retired", "issue web.svc");

    service.kill();
    says(cli(&service, &whole).ok(), "its records are left out");
}

#[test]
fn doctor_follows_a_webhook_to_its_service_its_secret_and_its_server() {
    let plane = ControlPlane::start();
    let service = plane.service().start();
    write(
        &service,
        "kubeconfig",
        std::fs::read(plane.kubeconfig_of("service-ca", "service-ca")).unwrap(),
    );
    plane.create_namespace("shop");
    plane.create(json!({
        "kind": "Service",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"ports": [{"port": 9443}]},
    }));
    plane.create(json!({
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "policy"},
        "webhooks": [{
            "name": "policy.shop.example",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "shop", "name": "web", "port": 9443}},
        }],
    }));
    let line = "doctor validatingwebhookconfiguration/policy --kubeconfig kubeconfig";
    says(cli(&service, "doctor service/shop/web").failure(), "--kubeconfig");
    says(cli(&service, &line.replace("validating", "mutating")).failure(), "there is no mutating");
    finds(&service, "doctor service/shop/db --kubeconfig kubeconfig", "no such Service", "kubectl");
    finds(&service, line, "caBundle holds no certificate", "inject-cabundle=true");
    finds(&service, line, "asks for no Secret", "serving-cert-secret-name=web-tls");

    for fix in
        cli(&service, line).stdout.lines().filter_map(|line| line.split_once("fix: kubectl "))
    {
        plane.kubectl(&fix.1.split(',').next().unwrap().split(' ').collect::<Vec<_>>());
    }
    eventually("its own fixes mend it", || cli(&service, line).result());

    let secret = plane.get("Secret", "shop/web-tls")["data"].clone();
    let (chain, key) = (decoded(&secret["tls.crt"]), decoded(&secret["tls.key"]));
    let webhook = Webhook::start(&plane, "shop/web", &chain, &key);
    let line = format!("{line} --connect {}", webhook.address());
    says(cli(&service, &line).ok(), "it serves what the Secret holds");
    cli(&service, "issue db.shop.svc --out db").ok();
    webhook.serve(&read(&service, "db/tls.crt"), &read(&service, "db/tls.key"));
    finds(&service, &line, "not for web.shop.svc", "rollout restart");

    let port = json!([{"op": "add", "path": "/webhooks/0/clientConfig/service/port", "value": 9}]);
    plane.patch("ValidatingWebhookConfiguration", "policy", port);
    finds(&service, &line, "has no port 9", "such as 9443");
}
