//! Issuing, side by side with the peers and with the cryptography alone.
//!
//! Each server is pinned to one core and the load to another, over TLS, with a P-256 root. 64
//! callers each send a CSR as soon as their last is answered. The CSRs are those of 10,000
//! services, each with its own P-256 key and name. Every reply is parsed, and must hold a
//! certificate for the CSR's key. The servers take turns through five rounds of 3 seconds, and each
//! figure is the median of the five. A lone caller has one second in each round.
//!
//! service-ca has its defaults. It checks a requester's token, its allowed names and the CSR's
//! signature, and syncs the record, its indexes and an audit event. The ratios use its figure for
//! one connection. Vault checks the root token, the role's domains and the CSR's signature, and
//! syncs the certificate. cfssl checks only the signature.
//!
//! Each peer is tried with HTTP/1.1 on 64 connections and with HTTP/2 on one, and measured with the
//! faster. Both run with `GOGC=400`, which gives them speed and costs them memory, and with usage
//! reports and update checks off. cfssl is Debian's build, which is older than upstream's.
//!
//! "Bare verify + sign" is a loop of one P-256 verification and one signature in aws-lc-rs on the
//! server's core, with no parsing or encoding. Memory is the resident set, program code included.
//! "Idle" is before any load.
//!
//! Calls run in parallel, and only the store's writer works on one thing at a time. Its share is
//! the CPU time of every thread but the one that runs the calls, over 20,000 calls. That leaves out
//! the gathering of its groups, which that thread does. The rate for 16 cores is calculated, not
//! measured: it is the lower of what the writer alone and all the cores together allow.

use std::time::{Duration, Instant};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, KeyPair, UnparsedPublicKey},
};

use crate::{
    Bench,
    harness::Service,
    https::Protocol,
    load::{IN_FLIGHT, Load, ROUNDS, Round},
    machine::{cpu_time, memory, peak_memory, worker_cpu_time},
    ours::Requester,
    peers,
    report::{figure, judged, median},
};

pub async fn measure(bench: &Bench) {
    let time = Duration::from_millis(bench.size(3000, 200));
    let load = Load::new(bench);
    let service = bench.machine.pinned(|| Service::start(&[]));
    let requester = Requester::enrol(&service).await;
    let peers = [peers::vault(&bench.machine).await, peers::cfssl(&bench.machine)];
    let idle = memory(service.process());

    let mut names =
        vec!["service-ca, one connection".into(), format!("service-ca, {IN_FLIGHT} connections")];
    let mut protocols = Vec::new();
    for peer in &peers {
        let protocol = peer.best_protocol(&load, time).await;
        names.push(match protocol {
            Protocol::Http1 => format!("{}, HTTP/1.1 on {IN_FLIGHT} connections", peer.name),
            Protocol::Http2 => format!("{}, HTTP/2 on one connection", peer.name),
        });
        protocols.push(protocol);
    }

    // They take turns, so that a slow spell of the machine falls on all alike.
    let mut rounds = [const { Vec::new() }; 4];
    let [mut bare, mut lone, mut streamed] = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        let [shared, separate, of_peers @ ..] = &mut rounds;
        for (connections, rounds) in [(1, shared), (IN_FLIGHT, separate)] {
            rounds.push(load.for_time(&mut requester.callers(&service, connections), time).await);
        }
        streamed.push(load.for_time(&mut requester.on_one_stream(&service).await, time).await.rate);
        lone.push(load.for_time(&mut requester.callers(&service, 1)[..1], time / 3).await.median);
        for ((peer, protocol), rounds) in peers.iter().zip(&protocols).zip(of_peers) {
            rounds.push(load.for_time(&mut peer.callers(*protocol).await, time).await);
        }
        bare.push(bench.machine.pinned(|| verify_and_sign(time / 3)));
    }
    let typical = rounds.map(|rounds| Round::typical(&rounds));
    for (name, Round { rate, p99, .. }) in names.iter().zip(typical) {
        figure(format!("Issuing: {name}"), format!("{rate:.0}/s, p99 {p99:.1} ms"));
    }
    let ([ours, separate, vault, cfssl], bare) = (typical, median(bare));
    figure("Bare verify + sign", format!("{bare:.0}/s"));
    for (other, rate, target) in
        [("Vault", vault.rate, 15.0), ("cfssl", cfssl.rate, 2.5), ("bare verify + sign", bare, 0.5)]
    {
        let (ratio, wanted) = (ours.rate / rate, format!("at least {target} times"));
        judged(format!("Against {other}"), format!("{ratio:.2} times"), &wanted, ratio >= target);
    }
    let streamed = median(streamed);
    let measured = format!("{streamed:.0}/s, {:.2} times the bare rate", streamed / bare);
    judged("Issuing on one stream", measured, "at least 0.65 times", streamed / bare >= 0.65);
    let ratio = separate.rate / ours.rate;
    judged(
        format!("{IN_FLIGHT} connections against one"),
        format!("{ratio:.2} times"),
        "at least 0.9 times",
        ratio >= 0.9,
    );
    report_serial_share(&service, &load, &requester, bench.size(20_000, 500)).await;
    let lowest = ours.p99 < vault.p99.min(cfssl.p99);
    judged("p99 under that load", format!("{:.1} ms", ours.p99), "below both peers", lowest);

    let lone = median(lone);
    judged("A lone call, median", format!("{lone:.2} ms"), "under 2 ms", lone < 2.0);
    let peak = peak_memory(service.process());
    judged("Memory, idle", format!("{idle:.1} MiB"), "under 25 MiB", idle < 25.0);
    judged("Memory, peak under load", format!("{peak:.1} MiB"), "under 100 MiB", peak < 100.0);
    for peer in &peers {
        let peak = peak_memory(&peer.process);
        figure(format!("Memory, peak of {}", peer.name), format!("{peak:.0} MiB"));
    }
}

/// All that is not done by the thread that runs the calls is the writer's, which is one at a time.
async fn report_serial_share(service: &Service, load: &Load, requester: &Requester, calls: usize) {
    let times = || (cpu_time(service.process()), worker_cpu_time(service.process()));
    let before = times();
    load.for_calls(&mut requester.callers(service, 1), calls).await;
    let per_call = |after: f64, before: f64| (after - before) * 1000.0 / calls as f64;
    let (all, parallel) = (per_call(times().0, before.0), per_call(times().1, before.1));
    let serial = all - parallel;
    judged(
        "CPU time of a call",
        format!(
            "{all:.0} µs, of which the writer has {serial:.0} µs ({:.0}%)",
            serial / all * 100.0
        ),
        "at most 10%",
        serial <= all / 10.0,
    );
    figure(
        "The most that this allows on 16 cores",
        format!("{:.0}/s", (16e6 / all).min(1e6 / serial)),
    );
}

/// The rate of what no CA can leave out: one P-256 verification and one signature, with no parsing.
fn verify_and_sign(time: Duration) -> f64 {
    let (request, certificate, random) = ([1; 200], [2; 400], SystemRandom::new());
    let key = EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let public = UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_ASN1, key.public_key());
    let proof = key.sign(&random, &request).unwrap();
    let (start, mut done) = (Instant::now(), 0.0);
    while start.elapsed() < time {
        public.verify(&request, proof.as_ref()).unwrap();
        key.sign(&random, &certificate).unwrap();
        done += 1.0;
    }
    done / start.elapsed().as_secs_f64()
}
