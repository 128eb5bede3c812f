//! A real file system that runs out.

use std::{
    io::Write,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::TempDir;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_types::StatusExt;

use super::*;
use crate::harness::{ControlPlane, Process, ServiceBuilder, throughout, tool};

/// A small tmpfs. It is mounted in a namespace of its own, which needs no root and leaves nothing.
pub struct Volume {
    holder: Process,
    mount_point: TempDir,
}

impl Volume {
    pub fn new(size: &str) -> Self {
        let (mount_point, mut command) = (TempDir::new().unwrap(), tool("unshare"));
        let script =
            format!("mount -t tmpfs -o size={size} none $0 && echo mounted && exec sleep 900");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(mount_point.path());
        let holder = Process::spawn(command);
        holder.wait_for("the volume", || holder.log().contains("mounted").then_some(()));
        Self { holder, mount_point }
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }

    pub fn start(&self, service: ServiceBuilder) -> Service {
        symlink(self.path(), service.dir().join("service-ca-data")).unwrap();
        service.start()
    }

    /// Takes every byte that is free.
    fn fill(&self) {
        let mut file = fs::File::options().append(true).create(true).open(self.filler()).unwrap();
        let full = std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err);
        assert_eq!(full.unwrap().kind(), std::io::ErrorKind::StorageFull);
    }

    /// Takes all but this many bytes.
    pub fn fill_leaving(&self, bytes: u64) {
        self.fill();
        let file = fs::File::options().write(true).open(self.filler()).unwrap();
        file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
    }

    fn filler(&self) -> PathBuf {
        self.path().join("filler")
    }
}

/// Requests for the largest certificates that there are.
fn large_requests() -> impl Iterator<Item = IssueCertificateRequest> {
    let name = |request, number| format!("{0}.{0}.{0}.n{request}-{number}.test", "x".repeat(63));
    (0..5000).map(move |request| IssueCertificateRequest {
        dns_names: (0..100).map(|number| name(request, number)).collect(),
        ..Default::default()
    })
}

fn restore(from: &Path) -> Service {
    let (new, backup) = (Service::builder(), from.join("ca.backup"));
    let mut restore = crate::harness::binary();
    restore
        .current_dir(new.dir())
        .arg("restore")
        .arg(backup)
        .arg("--passphrase-file=-")
        .feed("a passphrase")
        .ok();
    new.start()
}

#[test]
fn a_runaway_caller_is_foreseen_and_stopped_while_the_rest_goes_on() {
    let (plane, volume) = (ControlPlane::start(), Volume::new("64m"));
    let service = volume.start(plane.service().args(["--secret-lifetime", "10s"]));
    let [runaway, modest] = ["runaway", "modest"]
        .map(|name| Client::new(&service, Some(&create_token(&service, name, ""))));
    let mut requests = large_requests();
    assert_eq!(flood(&runaway, requests.by_ref().take(40)).0.len(), 40);
    wait_for_problem(&service, "will run out in about");

    let (issued, refusal) = flood(&runaway, requests);
    let refusal = refusal.unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal:?}");
    assert!(refusal.get_details_retry_info().is_some());
    wait_for_problem(&service, "runaway has lately used the most");
    let seen = metrics(&service);
    assert!(
        seen["disk_free_bytes"] > seen["disk_reserve_bytes"] && seen["can_issue"] == 1.0,
        "{seen:?}"
    );
    modest.issued(named(&["web.test"]));
    runaway.revoke(&issued[0].serial, RevocationReason::Superseded).unwrap();
    refused(runaway.issue_certificate(named(&["web.test"])), Code::ResourceExhausted);

    // Secrets and rotations go on even when something else has taken the reserve.
    volume.fill();
    eventually("the reserve is gone", || metrics(&service)["can_issue"] == 0.0);
    refused(modest.issue_certificate(named(&["web.test"])), Code::ResourceExhausted);
    plane.kubectl(&["create", "service", "clusterip", "web", "--tcp=443"]);
    let annotation = "service.beta.openshift.io/serving-cert-secret-name=tls";
    plane.kubectl(&["annotate", "service", "web", annotation]);
    let first = eventually("the Secret", || plane.find("Secret", "default/tls"));
    eventually("its renewal", || plane.get("Secret", "default/tls")["data"] != first["data"]);
    cli(&service, "rotate --force").ok();
}

#[test]
fn on_a_full_disk_an_operator_can_do_all_that_the_day_needs() {
    let volume = Volume::new("64m");
    let mut service = volume.start(Service::builder());
    // tmpfs has no synchronous attribute.
    assert!(service.log().contains("refuses synchronous files"));
    create_token(&service, "runaway", "");
    let (issued, _) =
        flood(&Client::admin(&service), std::iter::repeat_n(named(&["web.test"]), 200));
    let leaked = service.bundle();

    volume.fill();
    service.kill();
    service.restart();
    assert_eq!(service.get("/ca.crt").body, leaked);
    wait_for_problem(&service, "down to its reserve");
    let health = Client::admin(&service).health("serviceca.v1.CertificateService").unwrap();
    assert_eq!(health, ServingStatus::NotServing);
    cli(&service, "token delete runaway").ok();
    cli(&service, &format!("revoke {}", issued[0].serial)).ok();
    volume.fill();
    cli(&service, "rotate --compromised --yes").ok();
    eventually("ca.crt follows", || service.bundle() != leaked);
    fs::write(service.dir().join("pass"), "a passphrase").unwrap();
    cli(&service, "backup --out ca.backup --passphrase-file pass").ok();

    service.terminate();
    volume.fill();
    cli(&service, "compact").ok();
    service.restart();
    for service in [&service, &restore(service.dir())] {
        let filter = ListCertificatesRequest { name: "web.test".into(), ..Default::default() };
        let kept = Client::admin(service).certificates(filter);
        assert_eq!(
            (kept.len(), kept.iter().filter(|it| it.revocation.is_some()).count()),
            (200, 1)
        );
        assert!(!cli(service, "token list").ok().contains("runaway"));
    }
}

#[test]
fn with_not_one_byte_to_give_back_it_still_starts_and_serves_the_bundle() {
    let volume = Volume::new("64m");
    let mut service = volume.start(Service::builder());
    let before = Client::admin(&service).issued(named(&["web.test"]));
    Client::admin(&service).revoke(&before.serial, RevocationReason::Superseded).unwrap();
    service.kill();
    // As in a store that the first release wrote.
    drop(fs::remove_file(service.data_dir().join("ballast")));
    volume.fill();
    says(cli(&service, "compact").failure(), "restore onto another volume");

    service.restart();
    assert_eq!(Client::admin(&service).bundle().bundle_pem, service.bundle());
    wait_for_problem(&service, "the disk is full");
    wait_for_problem(&service, "Enlarge the volume");

    fs::remove_file(volume.filler()).unwrap();
    eventually("it issues again", || {
        Client::admin(&service).issue_certificate(named(&["web.test"]))
    });
    says(cli(&service, &format!("show {}", before.serial)).ok(), "superseded");
    eventually("the endpoint's certificate is on record", || {
        let filter =
            ListCertificatesRequest { requester: "system:endpoint".into(), ..Default::default() };
        Client::admin(&service).certificates(filter).len() == 2
    });
}

#[test]
fn a_parent_starts_with_not_one_byte_and_then_waits_for_the_child_that_it_had() {
    let volume = Volume::new("64m");
    let mut parent = volume.start(Service::builder().arg("--propagation-delay=0s"));
    crate::family::child(&parent, "eu", "").kill();
    parent.kill();
    fs::remove_file(parent.data_dir().join("ballast")).unwrap();
    volume.fill();

    parent.restart();
    assert_eq!(Client::admin(&parent).bundle().bundle_pem, parent.bundle());
    wait_for_problem(&parent, "the disk is full");
    says(status(&parent)["warnings"].to_string(), "the children are not all shown");

    fs::remove_file(volume.filler()).unwrap();
    let before = active(&parent);
    eventually("a rotation begins", || cli(&parent, "rotate --request-id one").result());
    throughout(Duration::from_secs(2), "the old root signs", || active(&parent) == before);
    says(status(&parent)["rotation"]["waiting_for"].to_string(), "eu");
}
