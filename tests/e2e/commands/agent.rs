//! The agent's files, hooks and probe.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use super::{cli, json, logs, openssl, read, says, spawn, twin, verifies, write};
use crate::harness::{Process, Service, eventually, free_port, throughout, tool};

/// Waits until the file differs from what it holds now.
#[track_caller]
fn changes(service: &Service, path: &str) {
    let before = read(service, path);
    eventually(&format!("{path} changes"), || read(service, path) != before);
}

fn is_ready(port: u16) -> Option<bool> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split(' ').nth(1)? == "200")
}

#[test]
fn the_agent_renews_through_a_restart_a_new_token_and_a_revocation() {
    let mut service = Service::start(&[]);
    write(&service, "token", cli(&service, "token create one --allow web.svc").ok());
    let port = free_port();
    let line = format!(
        "agent web.svc --out tls --lifetime 5s --token-file token --ready-listen 127.0.0.1:{port}"
    );
    let agent = spawn(&service, &line, &["--exec", "cp tls/tls.crt loaded.crt"]);
    eventually("it is ready", || is_ready(port) == Some(true));
    let key = read(&service, "tls/tls.key");
    assert_eq!(fs::read_link(service.dir().join("tls/tls.key")).unwrap(), *"..data/tls.key");
    changes(&service, "tls/tls.crt");
    eventually("the command ran", || read(&service, "loaded.crt") == read(&service, "tls/tls.crt"));
    says(cli(&service, "agent web.svc --out tls --once").failure(), "another agent");

    service.kill();
    eventually("expiry makes it unready", || is_ready(port) == Some(false));
    says(read(&service, "tls/tls.crt"), "BEGIN CERTIFICATE");
    service.restart();
    eventually("it is ready again", || is_ready(port) == Some(true));
    assert_eq!(read(&service, "tls/tls.key"), key);

    write(&service, "token", cli(&service, "token create two --allow web.svc").ok());
    cli(&service, "token delete one").ok();
    eventually("it uses the new token", || {
        json(&service, "show tls/tls.crt")["certificate"]["requester"] == "two"
    });

    cli(&service, "revoke tls/tls.crt --reason key-compromise").ok();
    eventually("it makes a new key", || read(&service, "tls/tls.key") != key);
    assert!(agent.terminate().success());
    assert_eq!(
        openssl(&service, "pkey -in tls/tls.key -pubout").ok(),
        openssl(&service, "x509 -in tls/tls.crt -pubkey -noout").ok()
    );
    let entries = fs::read_dir(service.dir().join("tls")).unwrap().count();
    assert_eq!(entries, 6, "three files, ..data and two versions");
    assert!(!agent.log().contains("sca_") && !agent.log().contains("PRIVATE KEY"));
}

#[test]
fn the_sidecar_goes_on_from_the_init_container_and_signals_each_change() {
    let mut service = Service::start(&[]);
    let line = "agent web.svc --out tls --key-mode 0640";
    cli(&service, &format!("{line} --once")).ok();
    assert!(verifies(&service, "tls", "tls/ca.crt"));
    let mode = fs::metadata(service.dir().join("tls/tls.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o640);
    let chain = read(&service, "tls/tls.crt");

    service.terminate();
    says(
        cli(&service, "agent a.svc --out a --once --timeout 1s").failure(),
        "no certificate in 1s",
    );
    cli(&service, &format!("{line} --once --timeout 1s")).ok();
    let port = free_port();
    // Not HUP, which every process of a run under nohup ignores.
    let more = format!("--signal USR1 --pid-file pid --ready-listen 127.0.0.1:{port}");
    let sidecar = spawn(&service, &format!("{line} {more}"), &[]);
    eventually("it is ready without the CA", || is_ready(port) == Some(true));
    service.restart();
    logs(&sidecar, "the files are current");
    assert_eq!(read(&service, "tls/tls.crt"), chain);
    assert_eq!(json(&service, "list --name web.svc")["certificates"].as_array().unwrap().len(), 1);

    // The reload that fails is owed even by the next agent.
    cli(&service, "revoke tls/tls.crt").ok();
    logs(&sidecar, "the reload failed");
    sidecar.kill();
    let mut command = tool("sleep");
    command.arg("600");
    let reader = Process::spawn(command);
    write(&service, "pid", format!("\u{feff}{}\r\n", reader.id()));
    let sidecar = spawn(&service, &format!("{line} {more}"), &[]);
    assert_eq!(
        std::os::unix::process::ExitStatusExt::signal(&reader.wait()),
        Some(rustix::process::Signal::USR1.as_raw())
    );
    sidecar.terminate();

    // Revoked while no agent ran.
    let key = read(&service, "tls/tls.key");
    cli(&service, "revoke tls/tls.crt").ok();
    cli(&service, &format!("{line} --once")).ok();
    assert_ne!(read(&service, "tls/tls.key"), key);

    write(&service, "tls/tls.key", "damaged");
    cli(&service, &format!("{line} --once")).ok();
    openssl(&service, "pkey -in tls/tls.key -noout").ok();
    cli(&service, "agent other.svc --out tls --once").ok();
    assert_eq!(json(&service, "show tls/tls.crt")["certificate"]["dns_names"][0], "other.svc");
    says(cli(&service, "agent a.svc --out a --lifetime 50y").failure(), "lifetime");
    says(cli(&service, "agent a.svc --out a --once --exec false").failure(), "--exec ended");
}

#[test]
fn the_agent_and_the_commands_leave_a_paused_server_for_the_next() {
    let mut first = Service::start(&[]);
    let second = twin(&mut first);
    let servers = format!("--server {},{}", first.address(), second.address());
    let agent = spawn(&first, &format!("agent web.svc --out tls {servers}"), &[]);
    logs(&agent, "wrote new files");
    let key = read(&first, "tls/tls.key");

    first.pause();
    second.pause();
    throughout(Duration::from_secs(1), "the files stay", || verifies(&first, "tls", "tls/ca.crt"));
    second.resume();
    cli(&first, &format!("issue db.svc --out db {servers}")).ok();
    eventually("the second server issues to the agent", || {
        json(&second, "list --name web.svc")["certificates"][0].is_object()
    });
    assert_eq!(read(&first, "tls/tls.key"), key);
}
