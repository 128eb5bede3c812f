//! Stores and backups that a release wrote still open, whole.

use tempfile::TempDir;

use super::*;
use crate::harness::{Run, binary, tool};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/keeping/format-1");

fn unpack(archive: &str, into: &Path) {
    tool("tar").arg("-xzf").arg(format!("{FORMAT_1}/{archive}")).current_dir(into).run().ok();
}

/// With flags under which the files mean the same for decades.
fn long_lived() -> ServiceBuilder {
    Service::builder().args(["--retention=100y", "--ca-overlap=90y"])
}

/// Whether `found` says all that `released` does. Objects may have more fields, and lists more items.
fn includes(found: &Value, released: &Value) -> bool {
    match released {
        Value::Object(fields) => fields.iter().all(|(name, value)| includes(&found[name], value)),
        Value::Array(items) => found.as_array().is_some_and(|found| {
            items.iter().all(|item| found.iter().any(|found| includes(found, item)))
        }),
        scalar => found == scalar,
    }
}

fn assert_whole(mut service: Service) {
    let answers = TempDir::new().unwrap();
    unpack("answers.tar.gz", answers.path());
    let read = |file: &str| fs::read_to_string(answers.path().join(file)).unwrap();
    // The second round reads what the first one wrote beside the old entries.
    for round in 0..2 {
        for (command, file, field, count) in [
            ("list", "list.json", "certificates", 5),
            ("audit", "audit.json", "events", 15),
            ("token list", "tokens.json", "tokens", 3),
            ("status", "status.json", "authorities", 4),
        ] {
            let words: Vec<_> = command.split(' ').chain(["-o", "json"]).collect();
            let found = service.cli(&words).json();
            let released: Value = serde_json::from_str(&read(file)).unwrap();
            assert!(released[field].as_array().unwrap().len() >= count, "{released:#}");
            assert!(includes(&found[field], &released[field]), "{found:#} lacks {released:#}");
        }
        let method = "CertificateService/IssueCertificate";
        let request = json!({"dns_names": ["new.shop.svc"]});
        service.grpcurl_as(Some(read("shop.token").trim()), method, request).unwrap();
        let listed = |filter: &[&str]| {
            let found = service.cli(&[&["list", "-o", "json"], filter].concat()).json();
            found["certificates"].as_array().unwrap().len()
        };
        assert_eq!(listed(&["--name", "web.shop.svc"]), 1);
        assert_eq!(listed(&["--requester", "shop"]), 2 + round);
        let blocked = service.grpcurl(method, json!({"csr_pem": read("blocked.csr")}));
        assert_says(&blocked.unwrap_err().message, "revoked as compromised");
        create_token(&service, &format!("new-{round}"));
        service.cli(&["rotate"]).ok();
        service.restart();
    }
}

#[test]
fn a_sled_store_of_format_1_opens() {
    let service = long_lived();
    unpack("sled.tar.gz", service.dir());
    assert_whole(service.start());
}

#[test]
fn the_sealed_copy_of_format_1_brings_back_a_damaged_store() {
    let service = long_lived().arg("--recover-authorities");
    unpack("sled.tar.gz", service.dir());
    let bundle = fs::read_to_string(service.dir().join("service-ca-data/ca.crt")).unwrap();
    fs::write(service.dir().join("service-ca-data/store/db"), "").unwrap();
    let service = service.start();
    assert_eq!(service.get("/ca.crt").body, bundle);
    assert_says(&service.cli(&["token", "list"]).ok(), "*.shop.svc, 10.0.0.0/8");
}

#[test]
fn a_postgres_store_of_format_1_opens() {
    let database = Database::start();
    database.sql(&fs::read_to_string(format!("{FORMAT_1}/postgres.sql")).unwrap());
    let sled = TempDir::new().unwrap();
    unpack("sled.tar.gz", sled.path());
    fs::copy(sled.path().join("service-ca-data/seal.key"), database.file("seal.key")).unwrap();
    assert_whole(long_lived().args(store_flags(&database)).start());
}

#[test]
fn a_backup_of_format_1_restores() {
    let (service, file) = (long_lived(), format!("{FORMAT_1}/ca.backup"));
    let mut restore = binary();
    restore.current_dir(service.dir()).args(["restore", &file, "--passphrase-file", "-"]);
    restore.feed("format one").ok();
    assert_whole(service.start());
}
