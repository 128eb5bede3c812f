//! Large clusters, and parts of one.

use std::thread;

use super::*;

#[test]
fn memory_follows_our_targets_and_a_new_object_passes_a_fan_out() {
    const TARGETS: usize = 1000;
    let plane = ControlPlane::start();
    let builder = plane.service();
    let applied =
        json!({"kubectl.kubernetes.io/last-applied-configuration": "x".repeat(250 * 1024)});
    let secret = json!({"kind": "Secret", "metadata": {"namespace": "default", "generateName": "big", "annotations": applied}, "data": {"a": encoded(vec![0; 1 << 20])}});
    create_many(&plane, 100, |_| secret.clone());
    create_many(
        &plane,
        5000,
        |n| json!({"kind": "ConfigMap", "metadata": {"namespace": "default", "name": format!("unrelated-{n}")}, "data": {"a": "b"}}),
    );
    create_many(&plane, TARGETS, |n| config_map(&format!("default/target-{n}")));
    let service = builder.start();
    plane.create(service_object("default/web", json!({})));
    eventually("the Secret", || plane.find("Secret", "default/web-tls"));
    wait_for_bundle(&plane, &service, "default/target-999");
    settle(&service);

    let before = plane.requests().len();
    let old = bundle(&service);
    // With the service paused just after the rotation began, the newcomer surely arrives during the fan-out.
    thread::scope(|scope| {
        scope.spawn(|| prepare_rotation(&service));
        while plane.get("ConfigMap", ROOT)["data"]["service-ca.crt"] == old {}
        service.pause();
        plane.create(config_map("default/newcomer"));
        service.resume();
    });
    wait_for_bundle(&plane, &service, "default/newcomer");
    settle(&service);
    let mut requests = plane.requests().split_off(before);
    let served = requests
        .iter()
        .position(|request| request.name == "newcomer" && request.verb == "patch")
        .unwrap();
    assert!(
        requests[served..].iter().filter(|request| request.name.starts_with("target-")).count()
            > 50,
        "the newcomer came last"
    );
    requests.retain(|request| request.name.starts_with("target-"));
    assert!(requests.iter().all(|request| request.verb == "patch"));
    assert_eq!(requests.len(), TARGETS);

    // The code of a debug build is many times that of a release, so only what the process allocated counts,
    // against 64 MiB less room for a release's code.
    let status = fs::read_to_string(format!("/proc/{}/status", service.process().id())).unwrap();
    let kib = |field: &str| -> u64 {
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok())
            .unwrap()
    };
    let peak = kib("VmHWM:") - kib("RssFile:");

    assert!(peak < 50 * 1024, "{peak} KiB");
}

fn create_many(plane: &ControlPlane, count: usize, object: impl Fn(usize) -> Value + Sync) {
    thread::scope(|scope| {
        for first in 0..4 {
            let object = &object;
            scope.spawn(move || {
                (first..count)
                    .step_by(4)
                    .for_each(|n| assert_eq!(plane.try_create(object(n)).status, 201))
            });
        }
    });
}

#[test]
fn watched_namespaces_need_only_roles() {
    let plane = ControlPlane::start();
    for namespace in ["shop", "blog", "other"] {
        plane.create_namespace(namespace);
        plane.create(config_map(&format!("{namespace}/trust")));
        plane.create(service_object(&format!("{namespace}/web"), json!({})));
    }
    plane.create(webhooks(MUTATING, "hook", "pods", &["a"]));
    let flags = ["--", "--watch-namespaces", "shop,blog"];
    let mut service = Service::builder()
        .env("SERVICE_CA_KUBECONFIG", plane.install(&flags))
        .args(&flags[1..])
        .start();
    for namespace in ["shop", "blog"] {
        wait_for_bundle(&plane, &service, &format!("{namespace}/trust"));
        eventually("the Secret", || plane.find("Secret", &format!("{namespace}/web-tls")));
    }
    wait_for_ca_bundles(&plane, &service, MUTATING, "hook", 1);
    settle(&service);
    let strays: Vec<_> = plane
        .requests()
        .into_iter()
        .filter(|request| request.code == 403 || request.namespace == "other")
        .collect();
    assert_eq!(strays, []);

    service.set_args(&["--watch-namespaces", "shop,other", "--propagation-delay", "0s"]);
    service.restart();
    wait_for_problem(&service, r#"in the namespace \"other\""#);
    prepare_rotation(&service);
    wait_for_bundle(&plane, &service, "shop/trust");
    throughout(Duration::from_secs(2), "a forbidden namespace holds the rotation", || {
        status(&service)["authorities"].to_string().contains("PREPARED")
    });
}
