//! What a child may vouch for, and who it cannot pose as.

use serde_json::json;

use super::*;
use crate::{
    certificates::workshop::{CA, Workshop},
    commands::logs,
    harness::sha256_hex,
};

const SYNC: &str = "AuthorityService/SyncSubordinate";

/// What a child with this secret gets for the key `child.key`, which it keeps as `child.crt`.
fn certify(parent: &Service, secret: &str, shop: &Workshop) -> String {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout child.key";
    let csr = shop.run(&format!("openssl req -new {key} -subj /CN=anything -out child.csr"));
    let request = json!({"csr_pem": shop.text("child.csr")});
    let answer = parent.grpcurl_as(Some(secret.trim()), SYNC, request.clone()).expect(&csr);
    let again = parent.grpcurl_as(Some(secret.trim()), SYNC, request).unwrap();
    assert_eq!(again["certificatePem"], answer["certificatePem"], "a repeat signs nothing");
    shop.write("child.crt", answer["certificatePem"].as_str().unwrap());
    shop.write("roots.crt", answer["bundlePem"].as_str().unwrap());
    shop.run("openssl x509 -in child.crt -noout -text")
}

/// Whether OpenSSL accepts what the holder of `child.key` signs for this name.
fn can_forge(shop: &Workshop, name: &str, purpose: &str) -> bool {
    shop.certificate("forged", "/O=forged", Some("child"), &format!("subjectAltName={name}"));
    let verify =
        format!("openssl verify -purpose {purpose} -CAfile roots.crt -untrusted child.crt");
    shop.attempt(&format!("{verify} forged.crt")).is_ok()
}

#[test]
fn only_a_subordinates_token_gets_a_ca_and_its_patterns_bind_whoever_has_the_key() {
    let flags = ["--server-name=ca.corp.test", "--namespace=pki", "--trust-domain=corp.test"];
    let parent = Service::start(&flags);
    let shop = Workshop::new();
    let create = |line: &str| cli(&parent, &format!("token create {line}"));
    let secret =
        create("eu --role subordinate --allow *.eu.test,*.svc --allow-uri spiffe://eu.test/*").ok();
    let text = certify(&parent, &secret, &shop);
    says(&text, "CA:TRUE, pathlen:0");
    says(&text, "Name Constraints: critical");
    for (name, is_permitted) in [
        ("DNS:web.eu.test", true),
        ("DNS:web.shop.svc", true),
        ("URI:spiffe://eu.test/web", true),
        ("DNS:web.us.test", false),
        ("DNS:localhost", false),
        ("DNS:service-ca.pki.svc", false),
        ("DNS:*.pki.svc", false),
        ("URI:spiffe://us.test/web", false),
        ("IP:10.0.0.1", false),
        ("IP:::1", false),
        ("email:root@eu.test", false),
    ] {
        assert_eq!(can_forge(&shop, name, "sslserver"), is_permitted, "{name}");
    }
    assert!(!can_forge(&shop, "DNS:web.eu.test", "sslclient"));

    let rights = "--allow 10.0.0.0/8 --allow-client-auth --allow-uri spiffe://mesh.test/*";
    let mesh = create(&format!("mesh --role subordinate {rights} --unconstrained-uris")).ok();
    certify(&parent, &mesh, &shop);
    assert!(can_forge(&shop, "URI:spiffe://eu.test/web", "sslclient"));
    assert!(!can_forge(&shop, "DNS:web.eu.test", "sslserver"));
    until_status(&parent, "warnings", "URIs of mesh, so its key could forge");

    for (rights, why) in [
        ("--allow *.corp.test", "cover ca.corp.test"),
        ("--allow corp.test", "cover ca.corp.test"),
        ("--allow-uri spiffe://us.test/*", "at least one DNS name"),
        ("--allow a.test --allow-uri spiffe://eu.test/a", "the child eu has eu.test"),
        ("--allow a.test --allow-uri spiffe://west.eu.test/*", "the child eu has eu.test"),
        ("--allow a.test --allow-uri https://corp.test/*", "this CA has corp.test"),
        ("--allow a.test --allow-uri spiffe://a.test/* --allow-uri spiffe://b.test/*", "only one"),
        ("--allow a.test --allow-uri urn:a:b", "no plain DNS name"),
        ("--allow a.test --acme", "only a requester"),
    ] {
        says(create(&format!("us --role subordinate {rights}")).failure(), why);
    }
    says(cli(&parent, "token update eu --allow *.test").failure(), "cover ca.corp.test");
    says(create("us --allow a.test --unconstrained-uris").failure(), "only a subordinate");

    let requester = create("shop --allow *.eu.test").ok();
    let request = json!({"csr_pem": shop.text("child.csr")});
    for other in [requester, parent.admin_token()] {
        let refusal = parent.grpcurl_as(Some(other.trim()), SYNC, request.clone()).unwrap_err();
        says(refusal.message, "needs the role subordinate");
    }
    let as_child = |method, request| parent.grpcurl_as(Some(secret.trim()), method, request);
    let leaf = as_child("CertificateService/IssueCertificate", json!({"dns_names": ["a.eu.test"]}));
    assert_eq!(leaf.unwrap_err().code, "PermissionDenied");
    says(
        as_child(SYNC, json!({"jwt_keys": vec!["AA=="; 17]})).unwrap_err().message,
        "the most is 16",
    );
    says(as_child(SYNC, json!({"jwt_keys": ["AA=="]})).unwrap_err().message, "P-256");

    // No report speaks for a bundle that is yet to come, or for one of a history that was lost.
    let report = json!({"bundle_sha256": sha256_hex(&parent.bundle()), "generation": 2});
    as_child(SYNC, report.clone()).unwrap();
    says(cli(&parent, "rotate").ok(), "Wait until every target holds it");
    as_child(SYNC, report).unwrap();
    assert_eq!(
        status(&parent)["rotation"]["waiting_for"],
        json!(["the child eu", "the child mesh"])
    );
}

#[test]
fn a_trust_domain_passes_to_another_child_only_once_no_intermediate_covers_it() {
    let mut parent = Service::start(&[]);
    let shop = Workshop::new();
    let create = |parent: &Service, name: &str, domain: &str| {
        let rights = format!("--allow a.test --allow-uri spiffe://{domain}/*");
        cli(parent, &format!("token create {name} --role subordinate {rights}"))
    };
    certify(&parent, &create(&parent, "eu", "eu.test").ok(), &shop);
    cli(&parent, "token delete eu").ok();
    parent.restart();
    let refusal = "the child eu can still vouch for eu.test";
    for domain in ["eu.test", "west.eu.test"] {
        says(create(&parent, "us", domain).failure(), refusal);
    }
    create(&parent, "us", "us.test").ok();
    let take_over = "token update us --allow-uri spiffe://eu.test/*";
    says(cli(&parent, take_over).failure(), refusal);

    // Its own name may have it again, and moving on to another domain frees nothing.
    let secret = create(&parent, "eu", "eu.test").ok();
    cli(&parent, "token update eu --allow-uri spiffe://new.test/*").ok();
    let first = shop.run("openssl x509 -in child.crt -noout -serial").replace("serial=", "");
    says(cli(&parent, take_over).failure(), refusal);
    cli(&parent, &format!("revoke {first}")).ok();
    cli(&parent, take_over).ok();
    certify(&parent, &secret, &shop);
}

#[test]
fn a_child_obeys_the_patterns_that_x509_cannot_express_and_follows_a_change_of_them() {
    let parent = Service::start(&[BRISK]);
    let rights = "--allow db.test --allow-uri spiffe://eu.test/shop/* --allow-subject CN=*,O=shop";
    let eu = child(&parent, "eu", &format!("{rights} --allow-client-auth"));
    let issue = |names: &str| cli(&eu, &format!("issue {names} --out -"));
    for (allowed, refused) in [
        ("db.test", "replica.db.test"),
        ("web.eu.test", "eu.test"),
        (
            "--client-only --uri spiffe://eu.test/shop/a",
            "--client-only --uri spiffe://eu.test/bank/a",
        ),
        ("--client-only --subject CN=a,O=shop", "--client-only --subject CN=a,O=system:masters"),
    ] {
        issue(allowed).ok();
        says(issue(refused).failure(), "this CA's parent");
    }
    for line in [
        "rotate",
        "rotate --self-signed",
        &format!("retire {}", active(&parent)["id"].as_str().unwrap()),
    ] {
        says(cli(&eu, line).failure(), "follows its parent");
    }
    says(cli(&eu, "token create x --role subordinate --allow x.eu.test").failure(), "no children");

    cli(&parent, "token update eu --allow *.new.test,localhost,127.0.0.1").ok();
    eventually("it has an intermediate for the new names", || issue("web.new.test").result());
    issue("web.eu.test").failure();
}

#[test]
fn neither_a_child_nor_a_client_of_the_parent_takes_a_child_for_the_parent() {
    let parent = Service::start(&[BRISK]);
    let eu = child(&parent, "eu", "");
    eventually("the marker", || parent.data_dir().join("has-children").exists());
    let posing = "a child CA has answered";
    let line = format!("--server={}", eu.address());
    says(parent.cli(&["status", &line]).failure(), posing);

    let builder = Service::builder().args(child_flags(&parent, eu.address()));
    fs::write(builder.dir().join("parent.token"), child_token(&parent, "us", "")).unwrap();
    builder.spawn().wait_for_log(posing);

    // An agent has only a copy of the bundle, and learns from the parent that it is one.
    write(&parent, "copy.crt", parent.bundle());
    write(&parent, "web.token", cli(&parent, "token create web --allow web.test").ok());
    let agent = |server: SocketAddr, more| {
        let line = "agent web.test --out tls --ca-file copy.crt --token-file web.token";
        spawn(&parent, &format!("{line} --server {server}"), more)
    };
    assert!(agent(parent.address(), &["--once"]).wait().success());
    logs(&agent(eu.address(), &[]), posing);
    assert_eq!(cli(&eu, "audit --action authenticate -o json").json()["events"], json!([]));
}

#[test]
fn limits_on_a_paths_length_count_the_child_and_each_cross_certificate() {
    let shop = Workshop::new();
    shop.certificate("root", "/CN=root", None, CA);
    for limit in [0, 1] {
        let extensions = CA.replace("CA:TRUE", &format!("CA:TRUE,pathlen:{limit}"));
        shop.certificate(
            &format!("ca{limit}"),
            &format!("/CN=ca{limit}"),
            Some("root"),
            &extensions,
        );
    }
    let path = |file| shop.path(file).display().to_string();
    let import = |parent: &Service, ca: &str| {
        let files = [format!("{ca}.crt"), format!("{ca}.key")]
            .map(|it| shop.path(&it).display().to_string());
        cli(
            parent,
            &format!("import --cert {} --cert {} --key {}", files[0], path("root.crt"), files[1]),
        )
    };
    let initial = ["--initial-cert", &path("ca1.crt"), "--initial-cert", &path("root.crt")];
    let parent = Service::builder().args(initial).args(["--initial-key", &path("ca1.key")]).start();
    let is_cross_signed = || {
        let plan = cli(&parent, "rotate --self-signed --dry-run -o json").json();
        plan["rotation"]["cross_signed"] == true
    };
    assert!(is_cross_signed());
    let eu = child(&parent, "eu", "");
    cli(&eu, "issue web.eu.test --out tls").ok();
    assert!(is_accepted(&eu, "tls", &parent));
    assert!(!is_cross_signed(), "a child's chain would be too long for it");
    says(import(&parent, "ca0").failure(), "no room for the intermediate of a child");

    let parent = Service::start(&["--propagation-delay=0s"]);
    let first = parent.bundle();
    let eu = child(&parent, "eu", "");
    for _ in 0..5 {
        cli(&parent, "rotate --force").ok();
    }
    says(cli(&parent, "rotate").failure(), "more than 6 intermediates");
    until_following(&eu, &parent);
    cli(&eu, "issue web.eu.test --out tls").ok();
    assert_eq!(read(&eu, "tls/tls.crt").matches("BEGIN").count(), 7);
    write(&eu, "first.crt", first);
    assert!(verifies(&eu, "tls", "first.crt"));
}
