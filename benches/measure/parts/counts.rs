//! What must cost the same however many there are: tokens, revocations and connected agents.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use service_ca::api::{
    CreateTokenRequest, ExportCrlsRequest, GetCrlRequest, IssueCertificateRequest,
    RevokeCertificateRequest, RevokeRequesterRequest, WatchCertificateRequest,
    admin_service_client::AdminServiceClient, certificate_service_client::CertificateServiceClient,
    trust_service_client::TrustServiceClient,
};

use crate::{
    Bench,
    harness::{Service, hashed},
    load::{Load, ROUNDS},
    machine::{bytes_written, cpu_time, memory},
    ours::{BundleChanger, Requester},
    report::{figure, judged, median, milliseconds},
    wait::patiently,
};

pub async fn measure(bench: &Bench) {
    let load = Load::new(bench);
    tokens(bench).await;
    crl(bench, &load).await;
    agents(bench, &load).await;
}

/// The server's CPU time for 512 tokens in a row, whose names come in no order.
async fn tokens(bench: &Bench) {
    let [few, many, timed] = bench.size([100, 9480, 512], [10, 100, 20]);
    let service = bench.machine.pinned(|| Service::start(&[]));
    let admin = AdminServiceClient::new(service.channel());
    let create = async |number: usize| {
        let name = format!("t{}", hex::encode(&hashed(&number.to_string())[..8]));
        let allowed_names = vec![format!("*.{name}.svc")];
        let request = CreateTokenRequest { name, allowed_names, ..Default::default() };
        admin.clone().create_token(service.as_admin(request)).await.unwrap();
    };
    let mut made = 0;
    let mut costs = Vec::new();
    for count in [few, many] {
        stream::iter(made..count).for_each_concurrent(64, &create).await;
        let used = || [cpu_time(service.process()), bytes_written(service.process()) / 1000.0];
        let before = used();
        stream::iter(count..count + timed).for_each(&create).await;
        costs.push([0, 1].map(|it| (used()[it] - before[it]) / timed as f64));
        made = count + timed;
    }
    let [[small, small_bytes], [large, bytes]] = costs[..] else { unreachable!() };
    judged(
        format!("CPU time to create a token among {made}"),
        format!(
            "{large:.2} ms and {bytes:.0} KB written, against {small:.2} ms and {small_bytes:.0} KB among {few}"
        ),
        "at most twice",
        large <= 2.0 * small,
    );
}

/// Each round revokes one more certificate, so that the CRL is made anew.
async fn crl(bench: &Bench, load: &Load) {
    let entries = bench.size(100_000, 500);
    bench.machine.unpin();
    let mut service = Service::start(&[]);
    let requester = Requester::enrol(&service).await;
    load.for_calls(&mut requester.on_one_stream(&service).await, entries).await;
    let all = RevokeRequesterRequest { requester: "bench".into(), ..Default::default() };
    let mut certificates = CertificateServiceClient::new(service.channel());
    certificates.revoke_requester(service.as_admin(all)).await.unwrap();
    bench.machine.pinned(|| service.restart());

    let mut trust = TrustServiceClient::new(service.channel()).max_decoding_message_size(64 << 20);
    let mut remake = async || {
        let mut certificates = CertificateServiceClient::new(service.channel());
        let one =
            IssueCertificateRequest { dns_names: vec!["a.test".into()], ..Default::default() };
        let issued = certificates.issue_certificate(service.as_admin(one)).await.unwrap();
        let serial = issued.into_inner().certificate.unwrap().serial;
        let one = RevokeCertificateRequest { serial: serial.clone(), ..Default::default() };
        certificates.revoke_certificate(service.as_admin(one)).await.unwrap();
        let before = cpu_time(service.process());
        let pem = trust.get_crl(GetCrlRequest::default()).await.unwrap().into_inner().crl_pem;
        ((cpu_time(service.process()) - before) / 1000.0, pem, serial)
    };
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let (time, pem, serial) = remake().await;
        assert!(pem.len() > entries * 50);
        assert!(hex::encode(pem::parse(pem).unwrap().contents()).contains(&serial), "a new CRL");
        times.push(time);
    }
    let time = median(times);
    let what = format!("CPU time for a CRL of {entries} entries");
    judged(what, format!("{time:.2} s"), "under 0.3 s", time < 0.3);

    let mut caller = requester.callers(&service, 1);
    let end = Instant::now() + Duration::from_millis(bench.size(3000, 200));
    let remaking = async {
        while Instant::now() < end {
            remake().await;
        }
    };
    let (round, ()) = tokio::join!(load.for_time(&mut caller[..1], end - Instant::now()), remaking);
    let measured = format!("median {:.1} ms, slowest {:.0} ms", round.median, round.slowest);
    let is_free = round.slowest < time * 1000.0 / 2.0;
    judged(
        "A lone call while that CRL is made again and again",
        measured,
        "does not wait for it",
        is_free,
    );

    // With a client's usual limit on a message.
    let mut usual = TrustServiceClient::new(service.channel());
    let parts = usual.export_crls(ExportCrlsRequest::default()).await.unwrap().into_inner();
    let bytes = parts.fold(0, async |sum, part| sum + part.unwrap().part.len()).await;
    figure("That CRL through `ExportCrls`", format!("{:.1} MB", bytes as f64 / 1e6));
}

/// Each agent has its own connection and certificate stream, and all have one token.
async fn agents(bench: &Bench, load: &Load) {
    let count = bench.size(15_000, 200);
    let service = bench.machine.pinned(|| Service::start(&[]));
    let requester = Requester::enrol(&service).await;
    // So that the store's caches are full, and do not count as the agents'.
    load.for_calls(&mut requester.callers(&service, 1), count).await;
    let before = memory(service.process());
    let join = async |csr: &str| {
        let request = WatchCertificateRequest { csr_pem: csr.into(), ..Default::default() };
        let mut client = CertificateServiceClient::new(service.channel());
        let mut updates =
            client.watch_certificate(requester.bear(request)).await.unwrap().into_inner();
        updates.message().await.unwrap().unwrap();
        (client, updates)
    };
    let fleet = stream::iter(load.csrs().cycle().take(count)).map(&join).buffer_unordered(64);
    let mut fleet: Vec<_> = fleet.collect().await;

    let start = Instant::now();
    let bundle = BundleChanger::new(&service).change().await;
    for (_, updates) in &mut fleet {
        let update = patiently("an agent has the bundle", updates.message()).await;
        assert_eq!(update.unwrap().unwrap().bundle_pem, bundle);
    }
    figure(
        format!("A bundle change to {count} agents"),
        format!("{:.0} ms", milliseconds(start.elapsed())),
    );
    let each = (memory(service.process()) - before) * 1024.0 / count as f64;
    judged("Memory for each of them", format!("{each:.1} KiB"), "at most 30 KiB", each <= 30.0);
}
