//! Issuing, looking up, revoking, tokens and backups.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::json;

use super::{cli, json, openssl, read, says, verifies, write};
use crate::harness::{Run, Service, binary, free_port};

#[test]
fn a_certificate_is_issued_found_and_revoked() {
    let service = Service::start(&[]);
    let issued = json(&service, "issue Web.Shop.svc 10.0.0.7 --out tls --key-algorithm ed25519");
    let serial = issued["certificate"]["serial"].as_str().unwrap();
    assert_eq!(issued["certificate"]["dns_names"], json!(["web.shop.svc"]));
    assert_eq!(issued["certificate"]["ip_addresses"], json!(["10.0.0.7"]));
    assert_eq!(issued["private_key_pem"], "");
    assert!(verifies(&service, "tls", "tls/ca.crt"));
    assert_eq!(
        openssl(&service, "pkey -in tls/tls.key -pubout").ok(),
        openssl(&service, "x509 -in tls/tls.crt -pubkey -noout").ok()
    );
    let mode = fs::metadata(service.dir().join("tls/tls.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(cli(&service, "bundle").ok(), read(&service, "tls/ca.crt"));

    let chain = read(&service, "tls/tls.crt");
    let from_openssl = openssl(&service, "x509 -in tls/tls.crt -serial -noout").ok();
    for spelling in [serial, "tls/tls.crt", &chain, &from_openssl] {
        assert_eq!(service.cli(&["show", spelling, "--pem"]).ok(), chain);
    }
    says(service.command(&["show", "-"]).feed(&chain).ok(), "web.shop.svc, 10.0.0.7");
    says(cli(&service, "show tls/ca.crt").failure(), "a CA's certificate");

    openssl(&service, "req -new -key tls/tls.key -subj /CN=db.shop.svc -out db.csr").ok();
    says(cli(&service, "issue --csr tls/tls.key --out -").failure(), "holds a private key");
    let other = "req -new -newkey ed25519 -nodes -keyout other.key -subj /CN=a.svc -out other.csr";
    openssl(&service, &format!("{other} -addext subjectAltName=email:a@shop.test")).ok();
    says(cli(&service, "issue --csr other.csr --out tls").failure(), "not the key of this request");
    assert_eq!(read(&service, "tls/tls.crt"), chain);
    says(cli(&service, "issue --csr other.csr --out other").stderr, "were left out");
    cli(&service, "issue --csr db.csr --lifetime 100y --out refused").failure();
    assert!(!service.dir().join("refused").exists());
    let printed = cli(&service, "issue --csr db.csr --out -").ok();
    assert!(printed.contains("BEGIN CERTIFICATE") && !printed.contains("PRIVATE KEY"));

    says(service.cli(&["revoke", &chain, "--reason", "superseded"]).ok(), "(superseded)");
    let serials = |filter: &str| {
        let listed = json(&service, &format!("list --name web.shop.svc {filter}"));
        let found = listed["certificates"].as_array().unwrap().iter();
        found.map(|found| found["serial"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let day = &issued["certificate"]["issued_at"].as_str().unwrap()[..10];
    assert_eq!(serials("--revoked"), [serial]);
    assert_eq!(serials(&format!("--valid-at {day}")), [serial]);
    for filter in ["--revoked=false", "--valid-at now", "--valid-at 2020-01-01"] {
        assert!(serials(filter).is_empty(), "{filter}");
    }

    says(cli(&service, "audit --action isue").stderr, "a similar value exists: 'issue'");
    let newest = cli(&service, "list --limit 1");
    says(&newest.stdout, "db.shop.svc");
    says(&newest.stderr, "--limit 0");
    assert_eq!(newest.stdout.lines().count(), 2);
    says(cli(&service, "list --revoked -o csv").ok(), ",superseded,admin,CN=web.shop.svc,,false\n");

    let unread = |words: &[&str]| {
        let (_, writer) = std::io::pipe().unwrap();
        service.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap()
    };
    let ended = unread(&["list"]);
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    let ended = unread(&["token", "create", "lost", "--allow=web.test"]);
    assert!(!ended.status.success());
    says(String::from_utf8(ended.stderr).unwrap(), "`token roll` gives it another");
}

#[test]
fn a_token_is_bound_to_its_names_and_its_text_stays_text() {
    let service = Service::start(&[]);
    write(&service, "shop.token", cli(&service, "token create shop --allow *.shop.svc").ok());
    says(cli(&service, "token list").ok(), "*.shop.svc");
    says(cli(&service, "token list").ok(), "any name");
    cli(&service, "issue web.shop.svc --out tls --token-file shop.token").ok();
    says(cli(&service, "issue bank.svc --out bank --token-file shop.token").failure(), "bank.svc");
    assert_eq!(read(&service, "bank/tls.key"), "");
    let refusals = json(&service, "audit --refused --actor shop --since 1h");
    assert_eq!(refusals["events"][0]["names"], json!(["bank.svc"]));

    // A refused token's name reaches the audit trail as it was given.
    for hostile in ["=1+1", "-2+3", "\x1b[2J\u{9b}31m\u{202e}", "a;@SUM(A1)\r\n=1"] {
        for verb in ["create", "delete"] {
            let refusal = service.cli(&["token", verb, "--", hostile]).failure();
            assert!(!refusal.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{refusal:?}");
        }
    }
    says(cli(&service, "audit -o csv").ok(), ",'=1+1,");
    says(cli(&service, "audit").ok(), r"\u{1b}[2J");
    for format in ["text", "json", "csv"] {
        let trail = cli(&service, &format!("audit -o {format}")).ok();
        assert!(!trail.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{trail:?}");
    }
    let trail = cli(&service, "audit -o csv").ok();
    let rows: Vec<_> = csv::Reader::from_reader(trail.as_bytes()).into_records().collect();
    assert_eq!(rows.len(), json(&service, "audit")["events"].as_array().unwrap().len());
    for cell in rows.iter().flat_map(|row| row.as_ref().unwrap()).flat_map(|cell| cell.split(';')) {
        assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']), "{cell:?}");
    }

    cli(&service, "token delete shop").ok();
    says(cli(&service, "list --token-file shop.token").failure(), "service-ca token create");
}

#[test]
fn errors_say_what_to_do_and_a_dead_server_is_passed_over() {
    let service = Service::start(&[]);
    let dead = format!("127.0.0.1:{}", free_port());
    says(cli(&service, &format!("status --server {dead}")).failure(), "Check that");
    service.back_up();
    let mut status = service.command(&["status"]);
    status.env("SERVICE_CA_SERVER", format!("{dead},{}", service.address()));
    says(status.run().ok(), "All is well.");

    says(cli(&service, "status --data-dir nowhere").failure(), "nowhere/ca.crt");
    says(cli(&service, "status --server localhost").failure(), "HOST:PORT");
    // Other roots may be another CA's, so the admin token is not sent unasked.
    write(&service, "other.crt", service.bundle());
    says(cli(&service, "status --ca-file other.crt").failure(), "--token-file");
    cli(&service, "bundle --ca-file other.crt --out other.crt").ok();
}

#[test]
fn a_backup_replaces_its_file_only_when_whole_and_restores() {
    let service = Service::start(&[]);
    let serial = json(&service, "issue web.shop.svc --out tls")["certificate"]["serial"].clone();
    write(&service, "pass", "a long passphrase\r\n");
    write(&service, "ca.backup", "age-encryption.org/v1\nthe last backup");
    write(&service, "shop.token", cli(&service, "token create shop --allow a.svc").ok());
    cli(&service, "backup --out ca.backup --passphrase-file pass --token-file shop.token")
        .failure();
    assert_eq!(read(&service, "ca.backup"), "age-encryption.org/v1\nthe last backup");
    for out in ["missing/ca.backup", "tls"] {
        let line = format!("backup --final --out {out} --passphrase-file pass");
        says(cli(&service, &line).failure(), "cannot write");
    }
    says(cli(&service, "backup --out pass --passphrase-file pass").failure(), "is not a backup");
    cli(&service, "issue still.shop.svc --out -").ok();

    says(cli(&service, "backup --out ca.backup --passphrase-file pass").ok(), "records");
    cli(&service, "restore ca.backup --data-dir new --passphrase-file pass").ok();

    let mut last =
        service.command(&["backup", "--final", "--out", "-", "--passphrase-env", "PASS"]);
    let last = last.env("PASS", "a long passphrase").run();
    says(&last.stderr, "resume-writes");
    cli(&service, "issue late.shop.svc --out -").failure();
    let moved = Service::builder();
    let mut restore = service.command(&["restore", "-", "--passphrase-file", "pass", "--data-dir"]);
    restore.arg(moved.dir().join("service-ca-data")).feed(last.bytes).ok();
    let listed = json(&moved.start(), "list --name web.shop.svc");
    assert_eq!(listed["certificates"][0]["serial"], serial);
}

#[test]
fn every_commands_help_has_an_example_of_it() {
    let mut waiting = vec![String::new()];
    let mut seen = 0;
    while let Some(path) = waiting.pop() {
        let help = binary().args(path.split_whitespace()).arg("--help").run().ok();
        let examples = help.split_once("Examples:").map(|(_, examples)| examples);
        says(examples.unwrap_or_default(), &format!("service-ca{path}"));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let listed = listed.take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        waiting.extend(names.map(|name| format!("{path} {name}")));
        seen += 1;
    }
    assert!(seen > 20, "only {seen} commands were found");
}
