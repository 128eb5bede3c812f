use std::{fs::File, path::Path};

use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::{
    harness::{Hsm, throughout},
    storage::{database::Database, replica},
};

fn token() -> (TempDir, Hsm) {
    let dir = TempDir::new().unwrap();
    let hsm = Hsm::create(dir.path());
    (dir, hsm)
}

fn private_keys(hsm: &Hsm) -> String {
    hsm.command("pkcs11-tool").args(["--list-objects", "--type", "privkey"]).run().ok()
}

#[track_caller]
fn expect_keys(hsm: &Hsm, count: usize) {
    eventually(&format!("the token holds {count} keys"), || {
        Some(private_keys(hsm)).filter(|it| it.matches("Private Key Object").count() == count)
    });
}

fn check_crl(service: &Service, id: &str) {
    let crl = service.get(&format!("/crl/{id}")).bytes;
    let checked = tool("openssl")
        .args(["crl", "-inform", "DER", "-noout", "-CAfile"])
        .arg(service.ca_file())
        .feed(crl);
    says(checked.stderr, "verify OK");
}

#[test]
fn each_kind_of_key_is_made_in_the_token_and_signs_leaves_crosses_and_crls() {
    for algorithm in ["ecdsa-p256", "ecdsa-p384", "rsa-2048"] {
        let (_dir, hsm) = token();
        let service =
            hsm.attach(Service::builder().args(["--ca-key-algorithm", algorithm])).start();
        let (first, old) = (service.bundle(), active(&service));
        says(private_keys(&hsm), "sensitive, always sensitive, never extractable, local");
        cli(&service, "rotate --dry-run").ok();
        cli(&service, "rotate --force").ok();
        verified(&service, "web.shop.svc", &first);
        check_crl(&service, &old);
        expect_keys(&hsm, 2);

        cli(&service, "csr").ok();
        cli(&service, &format!("csr --drop {}", pending(&service)[0]["id"].as_str().unwrap())).ok();
        says(cli(&service, &format!("retire {old} --force")).stderr, "--destroy-key");
        expect_keys(&hsm, 2);
        cli(&service, &format!("retire {} --destroy-key --force", active(&service))).failure();
        cli(&service, &format!("retire {old} --destroy-key")).ok();
        expect_keys(&hsm, 1);
        verified(&service, "web.shop.svc", &service.bundle());
    }
}

#[test]
fn a_ca_moves_into_the_token_to_a_key_that_is_there_and_out_again_by_rotations() {
    let ((_dir, hsm), shop) = (token(), offline_root());
    let mut service = Service::builder().env("SOFTHSM2_CONF", hsm.settings()).start();
    let (first, [uri, pin]) = (service.bundle(), hsm.flags());
    let mut step = |flags: &[&str], change: &dyn Fn(&Service) -> Output| {
        service.set_args(&[&[&uri, &pin, "--propagation-delay=0s"], flags].concat());
        service.restart();
        change(&service).ok();
        verified(&service, "web.shop.svc", &first);
        verified(&service, "web.shop.svc", &service.bundle());
        let authorities = status(&service)["authorities"].take();
        authorities.as_array().unwrap().last().unwrap()["key_uri"].as_str().unwrap().to_owned()
    };
    says(step(&[], &|service| cli(service, "rotate --wait")), "pkcs11:token=ca;object=service-ca-");

    shop.certificate("theirs", "/CN=theirs", Some("root"), CA);
    shop.certificate("other", "/CN=other", Some("root"), CA);
    shop.run("openssl pkcs8 -topk8 -nocrypt -in theirs.key -out theirs.p8");
    let mut put = hsm.command("softhsm2-util");
    put.args(["--token", "ca", "--label", "theirs", "--id", "01", "--pin", Hsm::PIN, "--import"])
        .arg(shop.path("theirs.p8"))
        .run()
        .ok();
    let adopted = step(&[], &|service| {
        says(
            import(service, &shop, "other", "--key pkcs11:object=theirs").failure(),
            "does not match",
        );
        says(
            import(service, &shop, "theirs", "--key pkcs11:object=none").failure(),
            "does not hold",
        );
        import(service, &shop, "theirs", "--key pkcs11:token=ca;object=theirs --wait")
    });
    assert_eq!(adopted, "pkcs11:token=ca;object=theirs");
    assert_eq!(
        step(&["--new-keys=sealed"], &|service| cli(service, "rotate --self-signed --wait")),
        ""
    );
    expect_keys(&hsm, 2);
}

#[test]
fn a_token_that_is_away_or_stuck_stops_only_issuing_and_is_found_again() {
    let (dir, hsm) = token();
    let service = hsm.attach(Service::builder()).start();
    let id = active(&service);
    check_crl(&service, &id);
    cli(&service, "issue web.shop.svc --out leaf").ok();
    let issue =
        || service.grpcurl("CertificateService/IssueCertificate", json!({"dns_names": ["a.test"]}));
    let endure = |cause: &str| {
        wait_for_problem(&service, cause);
        assert_eq!(issue().unwrap_err().code, "Unavailable");
        eventually("the health says so", || {
            service.get("/readyz").body.contains("unable to issue")
        });
        assert_eq!(service.get("/ca.crt").body, service.bundle());
        cli(&service, "revoke leaf/tls.crt").ok();
        check_crl(&service, &id);
    };
    let recover = || {
        eventually("it issues again", issue);
        eventually("all is well", || cli(&service, "status").result());
    };

    let (tokens, away) = (dir.path().join("tokens"), dir.path().join("away"));
    fs::rename(&tokens, &away).unwrap();
    fs::create_dir(&tokens).unwrap();
    endure("no token that matches");
    fs::rename(&away, &tokens).unwrap();
    recover();

    let locks = lock_files(&tokens);
    endure("did not answer");
    drop(locks);
    recover();

    cli(&service, "rotate --force").ok();
    let destroy = || cli(&service, &format!("retire {id} --force --destroy-key"));
    fs::rename(&tokens, &away).unwrap();
    wait_for_problem(&service, "check the module's own settings");
    says(destroy().failure(), "is retired, but its key was not destroyed");
    fs::rename(&away, &tokens).unwrap();
    says(eventually("it is destroyed", || destroy().result()), "no key of it is left");
    assert!(!service.log().contains(Hsm::PIN));
}

/// SoftHSM waits for these whenever it reads a key.
fn lock_files(tokens: &Path) -> Vec<File> {
    let token = fs::read_dir(tokens).unwrap().next().unwrap().unwrap().path();
    let open = |entry: std::io::Result<fs::DirEntry>| {
        File::options().write(true).open(entry.unwrap().path()).unwrap()
    };
    let files: Vec<_> = fs::read_dir(token).unwrap().map(open).collect();
    files.iter().for_each(|file| fcntl_lock(file, FlockOperation::LockExclusive).unwrap());
    files
}

#[test]
fn a_wrong_pin_is_tried_once_until_its_file_changes() {
    let (dir, hsm) = token();
    fs::write(dir.path().join("pin"), "mistyped").unwrap();
    let service = hsm.attach(Service::builder()).spawn();
    service.wait_for_log("refused the PIN");
    // SoftHSM flags a failed login until the next good one.
    let mut slots = tool("pkcs11-tool");
    slots
        .env("SOFTHSM2_CONF", hsm.settings())
        .arg("--module")
        .arg(Hsm::module())
        .arg("--list-token-slots");
    let mut has_failed = || slots.run().stdout.contains("user PIN count low");
    assert!(has_failed());
    private_keys(&hsm);
    throughout(std::time::Duration::from_secs(4), "the PIN is not tried again", || !has_failed());
    fs::write(dir.path().join("pin"), Hsm::PIN).unwrap();
    service.wait_ready();
    assert!(!service.log().contains("mistyped"));
}

#[test]
fn replicas_leave_no_orphan_and_a_restore_checks_the_token() {
    let ((_dir, hsm), database) = (token(), Database::start());
    let replicas = [(); 3].map(|()| hsm.attach(replica(&database)).spawn());
    replicas.iter().for_each(Service::wait_ready);
    expect_keys(&hsm, 1);
    std::thread::scope(|scope| {
        for replica in &replicas {
            scope.spawn(|| cli(replica, "rotate --force --request-id one").ok());
        }
    });
    expect_keys(&hsm, 2);
    for replica in &replicas {
        verified(replica, "web.shop.svc", &replica.bundle());
    }

    let (_other_dir, other) = token();
    for (setup, cause) in
        [(Service::builder(), "--pkcs11"), (other.attach(Service::builder()), "does not hold")]
    {
        says(back_up(&replicas[0], setup.dir()), "only references");
        says(setup.command(RESTORE).run().failure(), cause);
        assert!(!setup.dir().join("service-ca-data").exists());
    }
    let setup = hsm.attach(Service::builder());
    back_up(&replicas[0], setup.dir());
    setup.command(RESTORE).run().ok();
    verified(&setup.start(), "web.shop.svc", &replicas[0].bundle());
}

#[test]
fn a_module_whose_exit_handler_hangs_does_not_hold_up_a_stop() {
    let (dir, hsm) = token();
    // SoftHSM's own does so if another thread unloads it meanwhile, which cannot be timed.
    let source =
        "#include <unistd.h>\n__attribute__((destructor)) void end(void) { for (;;) pause(); }";
    let library = dir.path().join("hangs.so");
    let mut compiler = tool("cc");
    compiler.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&library).feed(source).ok();
    let service = hsm.attach(Service::builder()).env("LD_PRELOAD", library).start();
    assert!(service.terminate().success());
}
