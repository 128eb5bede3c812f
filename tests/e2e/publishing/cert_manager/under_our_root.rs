//! ServiceIssuer: what a namespace may have under our roots.

use super::*;

const OURS: &str = "ServiceIssuer/default";

pub fn allow(plane: &ControlPlane, rules: Value) {
    plane.apply(json!({"apiVersion": "service-ca.dev/v1", "kind": "ServiceIssuer", "metadata": {"name": "default"}, "spec": {"rules": rules}}));
}

#[test]
fn a_namespace_gets_its_own_names_and_what_one_rule_allows() {
    let plane = ControlPlane::start();
    let mut service = start(&plane, &["--propagation-delay=1s"]);
    plane.create(certificate(
        "default/own",
        OURS,
        json!({"commonName": "web.default.svc", "dnsNames": ["web.default.svc"]}),
    ));
    let own = ready(&plane, "default/own", 1);
    assert!(verifies(&own, &bundle(&service), "web.default.svc"));
    assert!(leaf(&own, &["-ext", "extendedKeyUsage"]).trim().ends_with("Server Authentication"));

    let client = json!({"literalSubject": "CN=shop_app,O=shop", "uris": ["spiffe://a.test/shop/app"], "usages": ["client auth"]});
    for (name, fields, cause) in [
        ("default/other", json!({"dnsNames": ["web.bank.svc"]}), "web.bank.svc is not among"),
        ("default/ca", json!({"dnsNames": ["web.default.svc"], "isCA": true}), "no CA certificate"),
        (
            "default/signer",
            json!({"dnsNames": ["web.default.svc"], "usages": ["code signing"]}),
            "code signing",
        ),
        ("service-ca/us", json!({"dnsNames": ["service-ca.service-ca.svc"]}), "only an admin"),
        ("default/client", client, "ServiceIssuer default"),
    ] {
        plane.create(certificate(name, OURS, fields));
        not_ready(&plane, "Certificate", name, cause);
        if name != "default/client" {
            plane.delete("Certificate", name);
        }
    }
    assert!(
        service
            .cli(&["audit", "--name", "web.bank.svc"])
            .ok()
            .contains("system:certificate:default:other")
    );
    allow(
        &plane,
        json!([{"namespaceSelector": {"matchLabels": {"team": "shop"}}, "allowClientAuth": true,
        "allowedSubjects": ["CN=shop_app,O=shop"], "allowedUris": ["spiffe://a.test/shop/*"]}]),
    );
    eventually("the issuer is ready", || {
        condition(&plane.get("ServiceIssuer", "default"), "Ready")["status"] == "True"
    });
    not_ready(&plane, "Certificate", "default/client", "ServiceIssuer default");
    plane.patch("Namespace", "default", json!({"metadata": {"labels": {"team": "shop"}}}));
    let text = leaf(&ready(&plane, "default/client", 1), &["-text", "-nameopt", "RFC2253"]);
    assert!(
        text.contains("CN=shop_app,O=shop") && !text.contains("Server Authentication"),
        "{text}"
    );
    assert_quiet(&plane, &mut service);

    let mut hooks = webhooks(VALIDATING, "hook", "pods", &["a"]);
    hooks["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "default/own"});
    plane.create(hooks);
    prepare_rotation(&service);
    let renewed = ready(&plane, "default/own", 2);
    assert_eq!(file(&renewed, "ca.crt"), bundle(&service));
    assert!(verifies(&renewed, &file(&own, "ca.crt"), "web.default.svc"));
    wait_for_ca_bundles(&plane, &service, VALIDATING, "hook", 1);
    service.cli(&["revoke", leaf(&renewed, &["-serial"]).trim()]).ok();
    ready(&plane, "default/own", 3);
}

#[test]
fn a_ca_issuer_with_a_key_of_ours_obeys_the_rules_until_the_key_is_dropped() {
    let (plane, dir) = (ControlPlane::start(), TempDir::new().unwrap());
    let secret = outside_ca(dir.path(), "default/ca");
    let path = |file| dir.path().join(file).display().to_string();
    let service =
        start(&plane, &["--initial-cert", &path("ca.crt"), "--initial-key", &path("ca.key")]);
    plane.create(secret);
    plane.create(issuer("default/ca", json!({"ca": {"secretName": "ca"}})));
    plane.create(certificate("default/own", "ca", json!({"dnsNames": ["web.default.svc"]})));
    assert!(leaf(&ready(&plane, "default/own", 1), &["-text"]).contains("Server Authentication"));
    plane.create(certificate("default/other", "ca", json!({"dnsNames": ["web.bank.svc"]})));
    not_ready(&plane, "Certificate", "default/other", "ServiceIssuer default");
    plane.create(certificate("default/sub", "ca", json!({"commonName": "sub", "isCA": true})));
    not_ready(&plane, "Certificate", "default/sub", "no CA certificate");

    let id = status(&service)["authorities"][0]["id"].as_str().unwrap().to_owned();
    service
        .grpcurl("AuthorityService/RotateAuthority", json!({"compromised_authority_ids": [id]}))
        .unwrap();
    not_ready(&plane, "Issuer", "default/ca", "dropped as compromised");
    not_ready(&plane, "Certificate", "default/own", "dropped as compromised");
}

#[test]
fn the_default_rules_govern_services_without_the_flag() {
    let plane = ControlPlane::start();
    let _service = plane.service().start();
    let more =
        json!({"service-ca.dev/extra-names": "a.shop.test", "service-ca.dev/client-auth": "true"});
    plane.create_namespace("bank");
    plane.create(service_object("default/web", more.clone()));
    plane.create(service_object("bank/web", more));
    let refused = |name| {
        eventually("a refusal", || {
            annotation(&plane.get("Service", name), ERROR).contains("ServiceIssuer")
        })
    };
    refused("default/web");
    allow(
        &plane,
        json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "allowedNames": ["*.shop.test"], "allowClientAuth": true}]),
    );
    let text =
        leaf(&eventually("the Secret", || plane.find("Secret", "default/web-tls")), &["-text"]);
    assert!(text.contains("DNS:a.shop.test") && text.contains("Client Authentication"));
    refused("bank/web");
    assert!(plane.find("Secret", "bank/web-tls").is_none());
    assert!(plane.find("CustomResourceDefinition", "certificates.cert-manager.io").is_none());

    allow(&plane, json!([{"namespaceSelector": {}, "allowedNames": ["not a name"]}]));
    not_ready(&plane, "ServiceIssuer", "default", "rules[0] is ignored: allowedNames");
}
