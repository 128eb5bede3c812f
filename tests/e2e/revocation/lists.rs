//! The set of CRLs, and the servers that are fed with it.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::{
    api::monitoring::metrics,
    harness::{FakeClock, Process, throughout},
    safety::wait_for_problem,
    storage::replica,
};

const KEEPERS: &str = "select count(*) from ca_documents where key like 'crl/keepers/%'";

/// With no delay to hide behind, only the wait for the agents keeps a new issuer's clients working.
fn verifiers_hold_through(service: &Service, change: impl FnOnce()) {
    let verifiers = Kind::ALL.map(|kind| Verifier::start(kind, service));
    let check = |valid: &[&Holder], revoked: &Holder| {
        for verifier in &verifiers {
            for client in valid {
                assert_eq!(verifier.verdict(client), Ok(()), "{}", verifier.latest_logs());
            }
            assert!(verifier.verdict(revoked).is_err(), "{:?}", verifier.kind);
        }
    };
    let shut_out = |client: &Holder| {
        client.revoke(service.dir()).unwrap();
        for verifier in &verifiers {
            let what = format!("{:?} refuses the revoked client", verifier.kind);
            eventually(&what, || verifier.verdict(client).is_err());
        }
    };
    let valid = holder(service);
    let revoked = holder(service);
    shut_out(&revoked);

    let before = active(service);
    change();
    let newest = eventually("the next authority signs", || {
        let has_switched = active(service) != before;
        let newest = holder(service);
        check(&[&newest, &valid], &revoked);
        has_switched.then_some(newest)
    });
    shut_out(&newest);
    check(&[&holder(service), &valid], &revoked);
}

fn counts_an_agent(service: &Service) -> bool {
    cli(service, "rotate --dry-run -o json").ok().contains("the agent ")
}

#[test]
fn four_servers_refuse_the_revoked_and_no_other_through_a_rotation() {
    let service = Service::start(&["--propagation-delay=0s"]);
    verifiers_hold_through(&service, || drop(cli(&service, "rotate").ok()));
}

#[test]
fn four_servers_refuse_the_revoked_and_no_other_through_a_new_intermediate_of_an_offline_root() {
    let shop = offline_root();
    let service = Service::start(&["--propagation-delay=0s"]);
    import_next(&service, &shop, "first", &(crl_of(&shop, "root", "root.crl", "") + " --wait"));
    verifiers_hold_through(&service, || import_next(&service, &shop, "second", ""));
}

#[test]
fn no_replica_switches_before_a_connected_agent_has_had_the_next_crl_loaded() {
    let database = Database::start();
    let [service, other] =
        [(); 2].map(|()| replica(&database).arg("--propagation-delay=0s").start());
    let agent = ["agent", "web.test", "--out=tls", "--crls", "--exec=test -e reloads"];
    let _agent = Process::spawn(service.command(&agent));
    eventually("the agent is known", || database.sql(KEEPERS) == "1");

    let before = active(&service);
    cli(&service, "rotate").ok();
    let count = |pem: &str| pem.matches("BEGIN X509 CRL").count();
    assert_eq!(count(&service.get("/crls.pem").body), 2);
    assert_eq!(count(&cli(&service, "crl").ok()), 2);
    eventually("the other replica has both", || count(&other.get("/crls.pem").body) == 2);
    eventually("the agent has both", || {
        fs::read_to_string(service.dir().join("tls/crls.pem")).is_ok_and(|pem| count(&pem) == 2)
    });
    throughout(Duration::from_secs(2), "the old root signs", || active(&service) == before);
    says(status(&service)["rotation"]["waiting_for"].to_string(), "the agent admin at 127.0.0.1");

    fs::write(service.dir().join("reloads"), "").unwrap();
    eventually("the next root signs", || active(&service) != before);
}

#[test]
fn an_agent_has_time_to_return_before_the_switch_after_a_lost_connection_or_a_long_stop() {
    let database = Database::start();
    let clock = FakeClock::at("-600");
    let mut service = clock.drives(replica(&database)).arg("--propagation-delay=0s").start();
    let lose_an_agent = |service: &mut Service, meanwhile: &dyn Fn(&mut Service)| {
        let words = ["agent", "--bundle-only", "--out=tls", "--crls"];
        let mut agent = service.command(&words);
        agent.arg("--token-file=service-ca-data/admin.token");
        let agent = Process::spawn(agent);
        eventually("the agent is known", || counts_an_agent(service));
        eventually("it is on record", || database.sql(KEEPERS) != "0");
        let before = active(service);
        let lost = Instant::now();
        agent.kill();
        meanwhile(service);
        cli(service, "rotate").ok();
        eventually("the next root signs", || active(service) != before);
        assert!(lost.elapsed() >= Duration::from_secs(15), "it waited {:?}", lost.elapsed());
    };
    lose_an_agent(&mut service, &|service| {
        service.kill();
        clock.step("-300");
        service.restart();
    });
    lose_an_agent(&mut service, &|_| {});
}

#[test]
fn an_agent_that_never_loads_holds_a_rotation_only_until_the_timeout() {
    let service = Service::start(&["--propagation-delay=0s", "--publish-timeout=2s"]);
    let agent = ["agent", "web.test", "--out=tls", "--crls", "--exec=false"];
    let _agent = Process::spawn(service.command(&agent));
    eventually("the agent is known", || counts_an_agent(&service));
    rotate(&service);
}

#[test]
fn an_agent_holds_the_switch_until_it_has_the_crl_of_the_root_above_the_next_intermediate() {
    let shop = offline_root();
    let service = Service::start(&["--propagation-delay=0s"]);
    let _agent = Process::spawn(service.command(&["agent", "web.test", "--out=tls", "--crls"]));
    eventually("the agent is known", || counts_an_agent(&service));
    let before = active(&service);
    sign(&shop, "first", &cli(&service, "csr --subject CN=first").ok(), "-days 200");
    says(import(&service, &shop, "first", "").stderr, "no CRL of");
    throughout(Duration::from_secs(2), "the old root signs", || active(&service) == before);
    says(status(&service)["rotation"]["waiting_for"].to_string(), "an import of the CRL of");

    cli(&service, &format!("import {}", crl_of(&shop, "root", "root.crl", ""))).ok();
    eventually("the intermediate signs", || active(&service) != before);
    says(fs::read_to_string(service.dir().join("tls/crls.pem")).unwrap(), &shop.text("root.crl"));
}

#[test]
fn an_agent_counts_with_its_next_token_and_with_none_only_gets_the_crls() {
    let service = Service::start(&[]);
    let give_token = |name| {
        let token = cli(&service, &format!("token create {name} --allow web.test")).ok();
        fs::write(service.dir().join("token"), token).unwrap();
    };
    give_token("first");
    let agent = ["agent", "--bundle-only", "--out=tls", "--crls", "--token-file=token"];
    let _agent = Process::spawn(service.command(&agent));
    eventually("the agent is known", || counts_an_agent(&service));
    give_token("next");
    cli(&service, "token delete first").ok();
    eventually("the agent is known by its next token", || {
        cli(&service, "rotate --dry-run -o json").ok().contains("the agent next")
    });

    cli(&service, "token delete next").ok();
    eventually("the agent is forgotten", || !counts_an_agent(&service));
    let crls = || fs::read(service.dir().join("tls/crls.pem")).unwrap();
    let before = crls();
    holder(&service).revoke(service.dir()).unwrap();
    eventually("it has the new CRL", || crls() != before);
}

#[test]
fn an_agent_sets_aside_the_crls_that_it_did_not_write_and_no_others() {
    let service = Service::start(&[]);
    let folder = service.dir().join("tls");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("crls.pem"), "mine").unwrap();
    for _ in 0..2 {
        revoked_holder(&service);
        cli(&service, "agent web.test --out tls --crls --once").ok();
    }
    let files = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
    let copies = files.filter(|it| it.file_stem().unwrap() == "crls.pem");
    assert_eq!(Vec::from_iter(copies.map(|it| fs::read_to_string(it).unwrap())), ["mine"]);
}

#[test]
fn a_parents_crl_that_verifiers_cannot_use_is_refused_or_warned_of() {
    let shop = offline_root();
    let service = Service::start(&["--propagation-delay=0s", "--public-url=http://ca.test"]);
    import_next(&service, &shop, "first", &(crl_of(&shop, "root", "root.crl", "") + " --wait"));
    let import_made_by = |config: String| {
        shop.write("changed", config);
        shop.run("openssl ca -config changed -gencrl -out new.crl");
        cli(&service, &format!("import --crl {}", shop.path("new.crl").display()))
    };
    let config = shop.text("config");
    let limited = |scope: &str| {
        let section = format!("[e]\nissuingDistributionPoint=critical,@s\n[s]\n{scope}\n");
        import_made_by(config.replace("[it]\n", "[it]\ncrl_extensions=e\n") + &section)
    };
    for scope in [
        "onlyuser=TRUE",
        "onlyAA=TRUE",
        "onlysomereasons=keyCompromise",
        "fullname=URI:http://a.test",
    ] {
        says(limited(scope).failure(), "covers only");
    }
    limited("onlyCA=TRUE").ok();
    limited(&format!("fullname=URI:http://ca.test/crl/{}/parent", active(&service))).ok();

    // Without a number, only its date makes a CRL the newer one.
    eventually("one of version 1 is warned of", || {
        let unnumbered = config.replace("crlnumber=root.number\n", "");
        import_made_by(unnumbered).stderr.contains("has no extensions")
    });
    shop.certificate("namesake", "/CN=Offline-Root", None, CA);
    let crl = crl_of(&shop, "namesake", "namesake.crl", "");
    let namesake =
        format!("import --trust-only --cert {} {crl}", shop.path("namesake.crt").display());
    says(cli(&service, &namesake).stderr, "several CAs with a CRL");
    says(status(&service)["warnings"].to_string(), "several CAs with a CRL");
}

#[test]
fn a_rotation_waits_for_a_machine_that_has_joined_and_for_a_bundles_agent_with_a_token() {
    let service = Service::start(&[]);
    let secret = cli(&service, "token create fleet --join --allow *.test").ok();
    fs::write(service.dir().join("secret"), secret).unwrap();
    let _agents = [
        &["agent", "web.test", "--out=tls", "--crls", "--join-token-file=secret"][..],
        &[
            "agent",
            "--bundle-only",
            "--out=trust",
            "--crls",
            "--token-file=service-ca-data/admin.token",
        ],
    ]
    .map(|words| Process::spawn(service.command(words)));
    eventually("both are known", || {
        let plan = cli(&service, "rotate --dry-run -o json").ok();
        plan.contains("the agent fleet") && plan.contains("the agent admin")
    });
}

#[test]
fn a_foreign_roots_crl_is_asked_for_served_watched_replaced_and_backed_up() {
    let shop = offline_root();
    let service = Service::start(&[]);
    cli(&service, &format!("import --trust-only --cert {}", shop.path("root.crt").display())).ok();
    says(status(&service)["warnings"].to_string(), r#"no CRL of \"CN=Offline-Root\""#);
    says(cli(&service, "crl --out crls.pem").stderr, "no CRL of");

    let dated = |file, hours: [i64; 2]| {
        let [from, to] = hours.map(|it| Timestamp::now() + SignedDuration::from_hours(it));
        let [from, to] = [from, to].map(|it| it.strftime("%Y%m%d%H%M%SZ"));
        let dates = format!("-crl_lastupdate {from} -crl_nextupdate {to}");
        cli(&service, &format!("import {}", crl_of(&shop, "root", file, &dates)))
    };
    dated("expired", [-90, -1]).ok();
    wait_for_problem(&service, "ran out at");
    says(cli(&service, "crl --out crls.pem").stderr, "ran out at");
    dated("low", [-80, 10]).ok();
    says(dated("late", [-70, -1]).failure(), "has run out");
    says(status(&service)["warnings"].to_string(), "runs out at");
    assert_eq!(metrics(&service)["imported_crls_expiring"], 1.0);
    dated("fresh", [-1, 900]).ok();
    assert!(!status(&service).to_string().contains("CRL"));

    says(dated("older", [-2, 900]).failure(), "older than");
    says(dated("early", [2, 900]).failure(), "not valid until");
    shop.certificate("forger", "/CN=Offline-Root", None, CA);
    cli(&service, &format!("import {}", crl_of(&shop, "forger", "forged", ""))).failure();
    says(service.get("/crls.pem").body, &shop.text("fresh"));

    let restored = Service::builder();
    crate::keys::back_up(&service, restored.dir());
    restored.command(crate::keys::RESTORE).run().ok();
    says(restored.start().get("/crls.pem").body, &shop.text("fresh"));
}
