//! Issuing by one replica that shares its core with PostgreSQL.

use std::{fs, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    Bench,
    database::Database,
    harness::Service,
    load::{Load, ROUNDS, Round},
    ours::Requester,
    report::{figure, median},
};

pub async fn measure(bench: &Bench) {
    let time = Duration::from_millis(bench.size(3000, 200));
    let load = Load::new(bench);
    let database = bench.machine.pinned(Database::start);
    let setup = Service::builder().args(["--store", &database.url(), "--store-password-file"]);
    let setup = setup.arg(database.file("password")).args(["--seal-key-file", "seal.key"]);
    let mut seal_key = [0; 32];
    aws_lc_rs::rand::fill(&mut seal_key).unwrap();
    fs::write(setup.dir().join("seal.key"), BASE64_STANDARD.encode(seal_key)).unwrap();
    let service = bench.machine.pinned(|| setup.start());

    let mut callers = Requester::enrol(&service).await.callers(&service, 1);
    let (mut rounds, mut lone) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        rounds.push(load.for_time(&mut callers, time).await);
        lone.push(load.for_time(&mut callers[..1], time / 3).await.median);
    }
    let Round { rate, p99, .. } = Round::typical(&rounds);
    let lone = median(lone);
    let name = format!("PostgreSQL {}", database.sql("show server_version"));
    figure(format!("Issuing on {name}"), format!("{rate:.0}/s, p99 {p99:.1} ms"));
    figure(format!("A lone call on {name}, median"), format!("{lone:.2} ms"));
}
