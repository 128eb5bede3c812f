//! A child's start, its time alone, its joining and its leaving.

use serde_json::json;

use super::*;
use crate::{
    harness::{FakeClock, Hsm, Run, free_port, tool},
    storage::{database::Database, replica},
};

#[test]
fn a_child_waits_for_its_first_intermediate_and_then_needs_its_parent_only_to_renew() {
    let mut parent = Service::start(&[BRISK]);
    let builder = child_of(Service::builder(), &parent, "eu", "");
    let hsm = Hsm::create(builder.dir());
    parent.terminate();
    let mut eu = hsm.attach(builder).spawn();
    eu.wait_for_log("the parent has given no intermediate");
    parent.restart();
    eu.wait_ready();
    let first = active(&eu);
    says(first["key_uri"].as_str().unwrap(), "pkcs11:");
    assert_eq!(eu.bundle(), parent.bundle());
    eventually("the parent shows it", || {
        status(&parent)["children"][0]["issues_until"] == first["not_after"]
    });
    until_status(&parent, "children", r#""generation":1,"#);
    says(cli(&parent, "status").stdout, "LAST REPORT");
    says(cli(&parent, "tree").ok(), "eu, generation 1, last report");

    parent.terminate();
    eu.restart();
    cli(&eu, "issue web.eu.test --out tls").ok();
    until_status(&eu, "warnings", "and cuts long leaves short from");
    says(cli(&eu, "status").ok(), "Without the parent it issues until");

    // Half a year on, it renews before a leaf of a year would be cut short.
    let clock = FakeClock::at("+200d");
    for service in [&mut parent, &mut eu] {
        clock.variables().into_iter().for_each(|(name, value)| service.set_env(name, value));
        service.restart();
    }
    eu.wait_for_log("the wait is over");
    let mut issue = eu.command(&["issue", "web.eu.test", "--lifetime=1y", "--out=later", "-ojson"]);
    let issued = issue.envs(clock.variables()).run().json();
    assert_ne!(issued["certificate"]["authority_id"], first["id"]);
    assert_eq!(issued["warnings"], json!([]));
}

#[test]
fn the_old_root_stays_until_no_child_needs_it() {
    let parent = Service::start(&[BRISK, "--ca-overlap=1s"]);
    let eu = child_of(Service::builder(), &parent, "eu", "").arg("--ca-overlap=1s").start();
    let old = parent.bundle();
    let id = active(&parent)["id"].as_str().unwrap().to_owned();
    cli(&eu, "issue web.eu.test --out tls").ok();
    cli(&parent, "rotate --wait").ok();
    until_following(&eu, &parent);
    says(cli(&parent, &format!("retire {id}")).failure(), "service-ca child");

    cli(&eu, "revoke tls/tls.crt").ok();
    for service in [&parent, &eu] {
        eventually("the old root has left", || !service.bundle().contains(&old));
    }
    cli(&eu, "issue web.eu.test --out tls").ok();
    assert_eq!(read(&eu, "tls/tls.crt").matches("BEGIN").count(), 2);
}

#[test]
fn crls_and_ocsp_cover_an_intermediate_and_a_child_replaces_a_revoked_one() {
    let http = format!("127.0.0.1:{}", free_port());
    let parent =
        Service::start(&[BRISK, "--http-listen", &http, "--public-url", &format!("http://{http}")]);
    let eu = child(&parent, "eu", "");
    cli(&eu, "issue web.eu.test --out tls").ok();
    let first = active(&eu);
    write(&eu, "first.crt", first["certificate_pem"].as_str().unwrap());
    let openssl = |line: &str| tool("openssl").current_dir(eu.dir()).args(line.split(' ')).run();
    says(openssl("x509 -in first.crt -noout -text").ok(), &format!("http://{http}/crl/"));
    let ocsp = || {
        openssl(&format!(
            "ocsp -issuer tls/ca.crt -CAfile tls/ca.crt -cert first.crt -url http://{http}/ocsp"
        ))
        .ok()
    };
    let verify = || {
        write(&eu, "crls.pem", eu.get("/crls.pem").body);
        openssl(
            "verify -crl_check_all -CRLfile crls.pem -CAfile tls/ca.crt -untrusted tls/tls.crt tls/tls.crt",
        )
    };
    says(ocsp(), "first.crt: good");
    eventually("the child serves its parent's CRL too", || verify().result());

    let serial = openssl("x509 -in first.crt -noout -serial").ok().replace("serial=", "");
    cli(&parent, &format!("revoke {serial}")).ok();
    says(ocsp(), "first.crt: revoked");
    eventually("the CRL has it", || verify().stderr.contains("certificate revoked"));
    eventually("the child has the next", || active(&eu)["id"] != first["id"]);
    cli(&eu, "issue web.eu.test --out tls").ok();
    verify().ok();
}

#[test]
fn a_running_ca_becomes_a_child_by_an_ordinary_rotation_and_can_leave_again() {
    let parent = Service::start(&[BRISK]);
    let mut eu = Service::start(&[BRISK]);
    write(&eu, "before.crt", eu.bundle());
    cli(&eu, "issue web.eu.test --out before").ok();
    let _agent = spawn(&eu, "agent db.other.test --out tls", &[]);
    eventually("the agent has a certificate", || !read(&eu, "tls/tls.crt").is_empty());

    // It waits for a token that lets it renew what it keeps fresh.
    write(&eu, "parent.token", child_token(&parent, "eu", ""));
    eu.set_args(&child_flags(&parent, parent.address()).each_ref().map(String::as_str));
    eu.restart();
    until_status(&eu, "problems", "db.other.test");
    cli(&parent, "token update eu --allow *.eu.test,*.other.test,localhost,127.0.0.1").ok();

    eventually("the agent's certificate is under the parent", || is_accepted(&eu, "tls", &parent));
    assert!(verifies(&eu, "tls", "before.crt") && is_accepted(&eu, "before", &eu));
    assert!(eu.bundle().ends_with(&parent.bundle()));
    cli(&parent, "rotate --wait").ok();
    eventually("it follows a rotation", || is_under(&eu, &active(&parent)));
    cli(&eu, "issue web.eu.test --out after").ok();
    assert!(verifies(&eu, "after", "before.crt") && is_accepted(&eu, "after", &parent));

    eu.set_args(&[BRISK]);
    eu.restart();
    let plan = cli(&eu, "rotate --self-signed --unconstrained --wait").ok();
    for words in ["with no cross-certificate", "must reload before the switch", "--trust-only"] {
        says(&plan, words);
    }
    cli(&eu, "issue web.anywhere.test --out alone").ok();
    let root = active(&parent)["id"].as_str().unwrap().to_owned();
    let retired = cli(&eu, &format!("retire {root}"));
    says(retired.stderr + &retired.stdout, "stays in the bundle until");
    assert!(is_accepted(&eu, "alone", &eu) && !is_accepted(&eu, "alone", &parent));
}

#[test]
fn the_children_of_a_restored_parent_follow_it_back_and_keep_their_leaves() {
    let mut parent = Service::start(&[BRISK]);
    let mut eu = child(&parent, "eu", "");
    let first = active(&parent)["id"].as_str().unwrap().to_owned();
    write(&parent, "pass", "a passphrase");
    cli(&parent, "backup --out ca.backup --passphrase-file pass").ok();
    cli(&parent, "rotate --wait").ok();
    until_following(&eu, &parent);
    cli(&eu, "issue web.eu.test --out lost").ok();

    let restore = |parent: &mut Service| {
        parent.terminate();
        fs::remove_dir_all(parent.data_dir()).unwrap();
        parent.cli(&["restore", "ca.backup", "--passphrase-file=pass"]).ok();
        parent.restart();
    };
    restore(&mut parent);
    until_following(&eu, &parent);
    assert!(is_accepted(&eu, "lost", &eu), "its chain leads to the root in the backup");
    cli(&parent, "rotate --wait").ok();
    until_following(&eu, &parent);
    until_reported(&parent);

    // Once that root has retired, only the operator's word brings it back.
    cli(&parent, &format!("retire {first} --force")).ok();
    until_following(&eu, &parent);
    restore(&mut parent);
    until_status(&eu, "problems", "--parent-ca-file");
    write(&eu, "restored.crt", parent.bundle());
    let mut flags = child_flags(&parent, parent.address());
    flags[1] = "--parent-ca-file=restored.crt".into();
    eu.set_args(&flags.each_ref().map(String::as_str));
    eu.restart();
    until_following(&eu, &parent);

    // The parent has no record of the intermediate that the child held before this restore.
    restore(&mut parent);
    cli(&eu, "rotate --compromised --yes").ok();
    until_status(&parent, "problems", "the child eu says that its key has leaked");
}

#[test]
fn a_token_speaks_for_one_ca_at_a_time() {
    let parent = Service::start(&[BRISK]);
    let mut eu = child(&parent, "eu", "");
    until_reported(&parent);
    let with_its_token = || {
        let builder = Service::builder().args(child_flags(&parent, parent.address()));
        fs::write(builder.dir().join("parent.token"), read(&eu, "parent.token")).unwrap();
        builder
    };
    let refusal = "another CA uses this token";
    let successor = with_its_token().spawn();
    successor.wait_for_log(refusal);
    until_status(&parent, "problems", "two CAs use the token of the child eu");

    // A new install takes the place of one that is gone, which cannot come back beside it.
    eu.terminate();
    successor.wait_ready();
    until_reported(&parent);
    eu.restart();
    until_status(&parent, "problems", "two CAs use the token of the child eu");
    cli(&parent, "rotate --wait").ok();
    until_following(&successor, &parent);
    eventually("the first is told why", || cli(&eu, "status").stdout.contains(refusal));
    assert_eq!(eu.get("/ca.crt").body, parent.bundle(), "it still learns what to trust");

    eu.terminate();
    eventually("that has ended", || cli(&parent, "status").result());
}

#[test]
fn the_replicas_of_a_parent_and_of_a_child_act_as_one() {
    let databases = [Database::start(), Database::start()];
    let parents = [(); 2].map(|()| replica(&databases[0]).arg(BRISK).start());
    let secret = child_token(&parents[0], "eu", "");
    let mut flags = child_flags(&parents[0], parents[0].address());
    flags[0] += &format!(",{}", parents[1].address());
    let children = [(); 2].map(|()| {
        let builder = replica(&databases[1]).args(&flags);
        fs::write(builder.dir().join("parent.token"), &secret).unwrap();
        builder.spawn()
    });
    children.iter().for_each(Service::wait_ready);
    until_status(&parents[1], "children", r#""generation":1,"#);

    parents[0].kill();
    cli(&parents[1], "rotate --wait").ok();
    children.iter().for_each(|child| until_following(child, &parents[1]));
    let listed = cli(&parents[1], "list --requester eu -o json").json();
    assert_eq!(listed["certificates"].as_array().unwrap().len(), 2, "one under each root");
}
