use std::collections::BTreeSet;

use serde_json::json;

use super::{
    rotation, states,
    traffic::{INJECT, served_chain, without_a_failure},
};
use crate::harness::{ControlPlane, eventually};

const PHASES: [&str; 4] = ["CONFIRMING", "PROPAGATING", "REISSUING", "COMPLETE"];

#[test]
fn no_handshake_fails_through_three_rotations_with_a_kill_in_every_phase() {
    let plane = ControlPlane::start();
    let timing = ["--propagation-delay=4s", "--ca-overlap=20s", "--secret-lifetime=60s"];
    let mut service = plane.service().args(timing).start();
    let mut killed_in = BTreeSet::new();

    without_a_failure(&plane, |until_served| {
        for request_id in ["first", "second", "third"] {
            // A target that cannot be written holds the rotation in its first phase.
            let metadata =
                json!({"namespace": "shop", "name": "stuck", "annotations": {INJECT: "true"}});
            plane.create(json!({"kind": "ConfigMap", "metadata": metadata, "immutable": true}));
            let root = rotation(&service, request_id)["authorityId"].clone();
            eventually("the rotation names what it waits for", || {
                rotation(&service, request_id)["waitingFor"].to_string().contains("shop/stuck")
            });

            for least in 0..PHASES.len() {
                let phase = eventually(&format!("the phase {}", PHASES[least]), || {
                    let phase = rotation(&service, request_id)["phase"].to_string();
                    PHASES[least..].iter().find(|name| phase.contains(**name))
                });
                service.kill();
                killed_in.insert(*phase);
                service.restart();
                assert_eq!(
                    rotation(&service, request_id)["authorityId"],
                    root,
                    "one root per request"
                );
                if least == 0 {
                    plane.delete("ConfigMap", "shop/stuck");
                }
            }

            let request = json!({"name": "hook.shop.svc", "authority_id": root});
            eventually("the Secret holds a leaf of the new root", || {
                let found = service
                    .grpcurl("CertificateService/ListCertificates", request.clone())
                    .unwrap();
                let served = served_chain(&plane);
                let leaf =
                    served.split_inclusive("-----END CERTIFICATE-----").next().unwrap().to_owned();
                let mut issued = found["certificates"].as_array().into_iter().flatten();
                issued.any(|issued| issued["chainPem"].as_str().unwrap().starts_with(&leaf))
            });
            until_served();
        }

        eventually("the first root retires", || states(&service)[0] == "RETIRED");
        service.kill();
        service.restart();
        eventually("the cluster has the smaller bundle", || {
            plane.get("ConfigMap", "shop/trust")["data"]["service-ca.crt"] == service.bundle()
        });
        until_served();
    });

    assert_eq!(killed_in, BTreeSet::from(PHASES));
    assert_eq!(states(&service).len(), 4);
}
