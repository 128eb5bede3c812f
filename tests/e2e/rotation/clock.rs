use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::states;
use crate::harness::{Service, eventually, rounds, run};

/// The machine's clock is not ours to set, so libfaketime steps the service's alone.
#[test]
fn a_clock_that_steps_forward_and_back_costs_no_root_and_no_record() {
    (0..rounds(1)).for_each(|_| step_forward_and_back());
}

fn step_forward_and_back() {
    let dir = TempDir::new().unwrap();
    let step = |offset: &str| {
        fs::write(dir.path().join("next"), offset).unwrap();
        fs::rename(dir.path().join("next"), dir.path().join("offset")).unwrap();
    };
    step("+0");
    let service = Service::builder()
        .arg("--retention=5s")
        .env("LD_PRELOAD", run("faketime", &["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).trim())
        .env("FAKETIME_TIMESTAMP_FILE", dir.path().join("offset"))
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0")
        .start();
    let issue = || {
        service
            .grpcurl("CertificateService/IssueCertificate", json!({"dns_names": ["web.shop.svc"]}))
    };
    let (root, serial) = (service.bundle(), issue().unwrap()["certificate"]["serial"].clone());

    // Into the last tenth of the root's life, and past the end of every leaf.
    step("+3400d");
    eventually("the next root is prepared", || {
        service.get("/ca.crt").body.matches("BEGIN").count() == 2
    });
    eventually("the endpoint has a certificate for that day", || {
        let refusal = service.grpcurl("TrustService/GetBundle", json!({})).err();
        refusal.is_some_and(|refusal| refusal.text.contains("not yet valid"))
    });
    service.wait_for_log("pruned what was past its retention");

    step("+0");
    eventually("the root from the future is dropped", || states(&service) == ["ACTIVE", "RETIRED"]);
    eventually("the bundle is as it was", || service.bundle() == root);
    service.grpcurl("CertificateService/GetCertificate", json!({"serial": serial})).unwrap();
    issue().unwrap();
}
