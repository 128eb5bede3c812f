//! A leaked key leaves the whole company.

use serde_json::json;

use super::{relay::Relay, *};
use crate::{
    certificates::workshop::{CA, Workshop},
    harness::{Process, Run, tool},
    socket::{agent, with_client},
};

/// Its folder is `tls`, and it has a copy of the first bundle as its only anchor.
fn keep_fresh(child: &Service, name: &str) -> Process {
    write(child, "first.crt", child.bundle());
    let flags = "--ca-file first.crt --token-file service-ca-data/admin.token";
    let agent = spawn(child, &format!("agent web.{name}.test --out tls {flags}"), &[]);
    eventually("the agent has a certificate", || !read(child, "tls/tls.crt").is_empty());
    agent
}

#[test]
fn a_leaked_root_leaves_every_connected_child_and_one_that_was_away_needs_the_new_fingerprint() {
    let parent = Service::start(&[BRISK]);
    let mut eu = child(&parent, "eu", "");
    let _agent = keep_fresh(&eu, "eu");
    let link = Relay::to(parent.address());
    let builder = Service::builder().args(child_flags(&parent, link.address));
    fs::write(builder.dir().join("parent.token"), child_token(&parent, "us", "")).unwrap();
    let mut us = builder.start();
    link.cut();
    until_status(&parent, "warnings", "the child us has not reported");
    eventually("the other is connected", || status(&parent)["children"][0]["away"] == false);

    let leaked = parent.bundle();
    let plan = cli(&parent, "rotate --compromised --yes").ok();
    says(plan.lines().find(|line| line.contains("children that are away")).unwrap(), ": us");
    until_following(&eu, &parent);
    eventually("the agent follows too", || {
        is_accepted(&eu, "tls", &parent) && read(&eu, "tls/ca.crt") == parent.bundle()
    });
    assert!(!eu.bundle().contains(&leaked));
    // Its flag still names the leaked root.
    eu.restart();
    eventually("it goes by the stored bundle", || status(&eu)["parent"]["answered_at"].is_string());

    link.mend();
    until_status(&us, "problems", "give the new --parent-fingerprint");
    us.set_args(&child_flags(&parent, link.address).each_ref().map(String::as_str));
    us.restart();
    until_following(&us, &parent);
    eventually("the parent has nothing left to do", || cli(&parent, "status").result());
}

#[test]
fn a_leaked_child_loses_its_token_its_roots_and_its_keys_for_jwts_everywhere() {
    let parent = Service::start(&[BRISK, "--trust-domain=corp.test"]);
    let [eu, us] = ["eu", "us"].map(|name| {
        let rights =
            format!("--allow-uri spiffe://{name}.test/* --allow-client-auth --unconstrained-uris");
        child_of(Service::builder(), &parent, name, &rights)
            .arg(format!("--trust-domain={name}.test"))
            .start()
    });
    let jwt_of = |service: &Service, domain: &str| {
        let request = json!({"spiffe_id": format!("spiffe://{domain}/web"), "audiences": ["db"]});
        let reply = eventually("a JWT", || {
            service.grpcurl("CertificateService/IssueJwtSvid", request.clone())
        });
        reply["token"].as_str().unwrap().to_owned()
    };
    let _agent = agent(&us, "web", "--uri spiffe://us.test/web --client-auth");
    let validate = |jwt: &str| {
        with_client(
            &us,
            "web",
            &format!("print(client.validate_jwt_svid('{jwt}', 'db').spiffe_id)"),
        )
    };
    let from_eu = jwt_of(&eu, "eu.test");
    says(eventually("a sibling's JWT verifies", || validate(&from_eu).result()), "eu.test/web");
    validate(&jwt_of(&parent, "corp.test")).ok();
    // Each key counts only for the domain that it is filed under.
    says(validate(&jwt_of(&parent, "eu.test")).failure(), "not trusted");
    let roots_of_eu = "
bundle = client.fetch_x509_context().x509_bundle_set.get_bundle_for_trust_domain
assert bundle(spiffe.TrustDomain('eu.test')).x509_authorities";
    with_client(&us, "web", roots_of_eu).ok();

    // The thief has intermediates under two roots.
    cli(&eu, "issue web.eu.test --out old").ok();
    cli(&parent, "rotate --wait").ok();
    until_following(&eu, &parent);
    cli(&eu, "issue web.eu.test --out new").ok();
    assert!(is_accepted(&eu, "old", &us) && is_accepted(&eu, "new", &us));

    says(cli(&parent, "rotate --compromised-subordinate asia --yes").failure(), "no child");
    let plan = cli(&parent, "rotate --compromised-subordinate eu").failure();
    for words in ["Delete the token eu", "eu is cut off", "nothing has changed"] {
        says(&plan, words);
    }
    says(cli(&parent, "token list").ok(), "eu.test");
    let done = cli(&parent, "rotate --compromised-subordinate eu --yes -o json").json();
    assert_eq!(done["rotation"]["dropped_authority_ids"].as_array().unwrap().len(), 2);
    assert!(!cli(&parent, "token list").ok().contains("eu.test"));
    until_following(&us, &parent);
    for verifier in [&parent, &us] {
        assert!(!is_accepted(&eu, "old", verifier) && !is_accepted(&eu, "new", verifier));
    }
    eventually("its JWTs are refused", || {
        validate(&from_eu).stderr.contains("another trust domain")
    });
    until_status(&eu, "problems", "cannot follow its parent");

    let root = active(&parent)["id"].take();
    cli(&parent, "rotate --compromised-subordinate eu --yes").ok();
    assert_eq!(active(&parent)["id"], root, "a repeat drops nothing more");
}

#[test]
fn a_child_that_reports_its_own_leak_is_a_problem_at_the_parent_until_the_root_is_replaced() {
    let mut parent = Service::start(&[BRISK]);
    let domain = "--allow-uri spiffe://eu.test/*";
    let mut eu = child(&parent, "eu", domain);
    // Its intermediate is older than its token.
    cli(&parent, "token delete eu").ok();
    write(&eu, "parent.token", child_token(&parent, "eu", domain));
    eu.restart();
    let plan = cli(&eu, "rotate --compromised --yes").ok();
    says(&plan, "--compromised-subordinate");
    assert!(plan.contains("installed anew") && !plan.contains("`import"), "{plan}");
    let advice = "service-ca rotate --compromised-subordinate eu";
    until_status(&parent, "problems", advice);
    eventually("it is revoked", || {
        cli(&parent, "list --requester eu -o json").ok().contains("KEY_COMPROMISE")
    });

    // The thief's leaves still verify, though the intermediate is revoked and the token gone.
    cli(&parent, "token delete eu").ok();
    parent.restart();
    until_status(&parent, "problems", advice);
    let heir = "token create us --role subordinate --allow us.test --allow-uri spiffe://eu.test/*";
    says(cli(&parent, heir).failure(), advice);
    cli(&parent, "rotate --compromised-subordinate eu --yes").ok();
    cli(&parent, heir).ok();
    eventually("the parent has nothing left to do", || cli(&parent, "status").result());
}

#[test]
fn a_leak_reaches_a_child_whose_parent_went_back_unnoticed() {
    let mut parent = Service::start(&["--propagation-delay=1h"]);
    let eu = child(&parent, "eu", "");
    parent.terminate();
    let snapshot = parent.dir().join("snapshot");
    tool("cp").arg("-a").arg(parent.data_dir()).arg(&snapshot).run().ok();
    parent.restart();
    for line in ["rotate", "rotate --abort", "rotate", "rotate --abort"] {
        cli(&parent, line).ok();
    }
    until_reported(&parent);

    parent.terminate();
    fs::remove_dir_all(parent.data_dir()).unwrap();
    fs::rename(snapshot, parent.data_dir()).unwrap();
    parent.restart();
    until_status(&eu, "warnings", "generation");
    let leaked = parent.bundle();
    cli(&parent, "rotate --compromised --yes").ok();
    until_following(&eu, &parent);
    assert!(!eu.get("/ca.crt").body.contains(&leaked));
}

#[test]
fn a_child_follows_when_an_offline_root_is_dropped_and_then_allowed_again() {
    let shop = Workshop::new();
    shop.certificate("root", "/CN=root", None, CA);
    for name in ["first", "second"] {
        shop.certificate(name, &format!("/CN={name}"), Some("root"), CA);
    }
    shop.write("index", "");
    shop.write("number", "01");
    shop.write(
        "ca.cnf",
        "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256",
    );
    let as_root = "openssl ca -config ca.cnf -cert root.crt -keyfile root.key";
    shop.run(&format!("{as_root} -revoke first.crt"));
    shop.run(&format!("{as_root} -gencrl -crldays 30 -out root.crl"));
    let path = |file| shop.path(file).display().to_string();
    let initial = ["--initial-cert", &path("first.crt"), "--initial-cert", &path("root.crt")];
    let parent =
        Service::builder().args(initial).args(["--initial-key", &path("first.key"), BRISK]).start();
    let eu = child(&parent, "eu", "");
    eventually("it is connected", || status(&eu)["parent"]["answered_at"].is_string());

    cli(&parent, "rotate --compromised --yes").ok();
    eu.wait_for_log("it leads to a key that the parent dropped");
    eventually("the parent awaits its issuer", || parent.data_dir().join("ca.csr").exists());
    let files = ["second.crt", "root.crt", "second.key", "root.crl"].map(path);
    let [cert, root, key, crl] = &files;
    let import = format!("import --cert {cert} --cert {root} --key {key} --crl {crl}");
    cli(&parent, &format!("{import} --allow-dropped-root")).ok();
    eventually("the child issues again", || {
        eu.cli(&["issue", "web.eu.test", "--out=tls"]).result()
    });
    assert!(is_accepted(&eu, "tls", &parent));
    says(read(&eu, "tls/tls.crt"), &shop.text("second.crt"));
}
