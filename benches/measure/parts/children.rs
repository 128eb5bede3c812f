//! A rotation at a parent with many children. Each makes the calls of a real one, on a connection of
//! its own, and has a trust domain with a key for JWTs under each intermediate.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures::future::join_all;
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use service_ca::api::{
    CreateTokenRequest, Role, RotateAuthorityRequest, RotationPhase, SyncSubordinateRequest,
    WatchBundleRequest, admin_service_client::AdminServiceClient,
    authority_service_client::AuthorityServiceClient, trust_service_client::TrustServiceClient,
};
use tokio::time::{sleep, timeout};
use tonic::Request;

use crate::{
    Bench,
    harness::{Service, sha256_hex},
    load::to_pem,
    machine::peak_memory,
    report::{figure, judged},
    wait::patiently,
};

/// What a parent asks for by default.
const INTERVAL: Duration = Duration::from_secs(10);

/// What a child has got so far.
#[derive(Clone, Default)]
struct Progress {
    intermediates: usize,
    domains: usize,
    /// The generation that it last reported, and when it sent that.
    reported: Option<(u64, Instant)>,
}

pub async fn measure(bench: &Bench) {
    let count = bench.size(500, 20);
    let service = bench.machine.pinned(|| Service::start(&[]));
    let mut admin = AdminServiceClient::new(service.channel());
    let mut secrets = Vec::new();
    for number in 0..count {
        let token = service.as_admin(CreateTokenRequest {
            name: format!("c{number}"),
            role: Role::Subordinate.into(),
            allowed_names: vec![format!("*.c{number}.test")],
            allowed_uris: vec![format!("spiffe://c{number}.test/*")],
            ..Default::default()
        });
        secrets.push(admin.create_token(token).await.unwrap().into_inner().secret);
    }
    let progress = vec![RefCell::default(); count];
    let children = secrets.iter().zip(&progress).map(|(it, own)| follow(&service, it, own));
    tokio::select! {
        _ = join_all(children) => {}
        () = rotate(&service, &progress) => {}
    }
    let peak = peak_memory(service.process());
    let what = format!("Peak memory of a parent with {count} children");
    judged(what, format!("{peak:.0} MiB"), "under 100 MiB", peak < 100.0);
}

async fn rotate(service: &Service, progress: &[RefCell<Progress>]) {
    let count = progress.len();
    let until_all = async |what, has: &dyn Fn(&Progress) -> bool| {
        let all = async {
            while !progress.iter().all(|it| has(&it.borrow())) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        patiently(what, all).await
    };
    let client = AuthorityServiceClient::new(service.channel());
    let phase = async |force| {
        let request =
            RotateAuthorityRequest { request_id: "1".into(), force, ..Default::default() };
        let reply = client.clone().rotate_authority(service.as_admin(request)).await;
        reply.unwrap().into_inner().rotation.unwrap().phase()
    };
    until_all("every child has the keys of all", &|it| it.domains == count).await;

    let began = Instant::now();
    assert_eq!(phase(false).await, RotationPhase::Confirming);
    let confirmed = async {
        while phase(false).await == RotationPhase::Confirming {
            sleep(Duration::from_millis(20)).await;
        }
        Instant::now()
    };
    let confirmed_at = patiently("the rotation is confirmed", confirmed).await;
    let reports = Vec::from_iter(progress.iter().filter_map(|it| it.borrow().reported));
    assert_eq!(reports.iter().filter(|(generation, _)| *generation == 2).count(), count);
    let lag = (confirmed_at - reports.iter().map(|(_, at)| *at).max().unwrap()).as_secs_f64();
    let what = format!("From the last report of {count} children to the confirmed rotation");
    judged(what, format!("{lag:.2} s"), "within 5 s", lag <= 5.0);
    figure("From `rotate` to that", format!("{:.2} s", (confirmed_at - began).as_secs_f64()));

    phase(true).await;
    until_all("every child has its next intermediate", &|it| it.intermediates == 2).await;
    // The next keys for JWTs go to every child too.
    sleep(2 * INTERVAL).await;
}

/// Never ends.
async fn follow(service: &Service, secret: &str, progress: &RefCell<Progress>) {
    let channel = service.channel();
    let mut trust = TrustServiceClient::new(channel.clone());
    let mut bundles = trust.watch_bundle(WatchBundleRequest {}).await.unwrap().into_inner();
    let mut client = AuthorityServiceClient::new(channel);
    let mut report = SyncSubordinateRequest::default();
    let mut issuer = String::new();
    loop {
        let mut request = Request::new(report.clone());
        request.metadata_mut().insert("authorization", format!("Bearer {secret}").parse().unwrap());
        if progress.borrow().reported.is_none_or(|(generation, _)| generation != report.generation)
        {
            progress.borrow_mut().reported = Some((report.generation, Instant::now()));
        }
        let reply = client.sync_subordinate(request).await.unwrap().into_inner();
        let has_news = reply.generation != report.generation || reply.issuer_pem != issuer;
        report.bundle_sha256 = sha256_hex(&reply.bundle_pem);
        report.generation = reply.generation;
        report.crls_version = reply.crls_version;
        report.jwt_version = reply.jwt_version;
        report.csr_pem.clear();
        let with_keys = reply.trust_domains.into_iter().filter(|it| !it.keys.is_empty()).count();
        progress.replace_with(|it| Progress { domains: it.domains.max(with_keys), ..it.clone() });
        if !reply.certificate_pem.is_empty() {
            issuer = reply.issuer_pem;
            progress.borrow_mut().intermediates += 1;
            report.jwt_keys.push(new_key().subject_public_key_info());
        } else if reply.issuer_pem != issuer {
            let csr = CertificateParams::default().serialize_request(&new_key()).unwrap();
            report.csr_pem = to_pem("CERTIFICATE REQUEST", csr.der());
        }
        if !has_news && let Ok(next) = timeout(INTERVAL, bundles.message()).await {
            next.unwrap().expect("the stream stays open");
        }
    }
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}
