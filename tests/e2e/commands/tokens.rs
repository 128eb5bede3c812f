//! A token's life: new rights, a new secret, and the day that it leaks.

use super::{cli, json, logs, read, says, spawn, write};
use crate::harness::{Service, eventually};

#[test]
fn a_token_gets_new_rights_and_a_new_secret_beside_the_old() {
    let mut service = Service::start(&[]);
    let created = cli(&service, "token create shop --allow a.test,localhost");
    says(&created.stderr, "only an admin may have localhost");
    write(&service, "first", created.ok());
    let issue = |service: &Service, name, file| {
        cli(service, &format!("issue {name} --out tls --token-file {file}"))
    };
    issue(&service, "b.test", "first").failure();
    let updated = json(&service, "token update shop --allow b.test --rate 100/1h");
    assert_eq!(updated["token"]["rate"], "100/1h");
    assert_eq!(json(&service, "token update shop --rate unlimited")["token"]["rate"], "");
    issue(&service, "a.test", "first").failure();

    write(&service, "second", cli(&service, "token roll shop --overlap 1h").ok());
    service.restart();
    issue(&service, "b.test", "first").ok();
    let agent = spawn(&service, "agent b.test --out kept --token-file second", &[]);
    logs(&agent, "wrote new files");

    write(&service, "third", cli(&service, "token roll shop --overlap 2s").ok());
    says(issue(&service, "b.test", "first").failure(), "unknown");
    logs(&agent, "was given a new secret");
    issue(&service, "b.test", "second").failure();
    write(&service, "fourth", cli(&service, "token roll shop").ok());
    issue(&service, "b.test", "third").failure();
    issue(&service, "b.test", "fourth").ok();
    says(cli(&service, "audit --action roll-token").ok(), "overlap 1h");
    says(cli(&service, "token roll shop --token-file fourth").failure(), "admin");

    let secret = cli(&service, "token roll admin").ok();
    eventually("admin.token follows", || read(&service, "service-ca-data/admin.token") == secret);
}

#[test]
fn all_certificates_of_a_leaked_token_are_revoked_at_once() {
    let service = Service::start(&[]);
    for token in ["leaked", "other"] {
        write(&service, token, cli(&service, &format!("token create {token} --allow *.test")).ok());
        for name in ["a", "b", "c"] {
            cli(&service, &format!("issue {name}.test --out {token}-tls --token-file {token}"))
                .ok();
        }
    }
    cli(&service, "revoke --requester leaked --token-file other").failure();
    cli(&service, "token delete leaked").ok();
    assert_eq!(json(&service, "revoke --requester leaked")["revoked"], 3);
    assert_eq!(json(&service, "revoke --requester leaked")["revoked"], 0);
    let revoked = json(&service, "list --revoked")["certificates"].clone();
    let requesters: Vec<_> =
        revoked.as_array().unwrap().iter().map(|it| &it["requester"]).collect();
    assert_eq!(requesters, ["leaked"; 3]);
}
