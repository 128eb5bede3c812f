//! A backup of each of the two stores that `scale` has filled, and its restore onto an empty disk.
//!
//! Each store has got 50,000 more records by then, so they differ by a factor of seven.
//! A backup's memory is that of the server and the command together. They are encrypted to a key, since stretching a passphrase would hide 64 MiB of growth.

use std::fs;

use age::{pq::Identity, secrecy::ExposeSecret};

use crate::{
    Bench,
    harness::Service,
    machine::{peak_memory, run_measured},
    report::judged,
};

pub fn compare(bench: &Bench, services: [Service; 2], records: usize) {
    bench.machine.unpin();
    let [small, large] = services.map(|mut service| {
        let identity = Identity::generate();
        fs::write(service.dir().join("backup.key"), identity.to_string().expose_secret()).unwrap();
        service.set_args(&["--backup-recipient", &identity.to_public().to_string()]);
        // So that the server's peak is that of the backup.
        service.restart();
        let run = |line: &str| run_measured(service.command(&Vec::from_iter(line.split(' '))));
        let (seconds, of_command) = run("backup --out ca.backup");
        let backup = (seconds, of_command + peak_memory(service.process()));
        service.terminate();
        [backup, run("restore ca.backup --data-dir restored --identity-file backup.key")]
    });
    for (what, (small, large)) in
        ["backup", "restore"].into_iter().zip(small.into_iter().zip(large))
    {
        let what = format!("With {records} records: {what}");
        let measured = format!("{:.1} s, against {:.1} s for a seventh", large.0, small.0);
        judged(
            &what,
            measured,
            "linear: within 7 times and a fifth",
            large.0 <= small.0 * 7.0 * 1.2,
        );
        let measured = format!("{:.0} MiB, against {:.0} MiB", large.1, small.1);
        judged(
            format!("{what}, peak memory"),
            measured,
            "flat: within 20%",
            large.1 <= small.1 * 1.2,
        );
    }
}
