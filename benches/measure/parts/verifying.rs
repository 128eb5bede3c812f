//! Valid and revoked clients of a server that checks CRLs, while its CA rotates.

use std::{
    collections::VecDeque,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use crate::{
    report::{figure, judged},
    verifiers::{Holder, Kind, Verifier},
};

/// A little less than the life of a certificate, so that no verdict is owed to its expiry.
const LIFE: Duration = Duration::from_secs(10);
/// Java opens its key stores for each connection, and PostgreSQL forks. More would overload two cores.
const TURN: Duration = Duration::from_secs(2);

pub struct Verdicts {
    kind: Kind,
    count: u64,
    valid_refused: u64,
    /// After it was once refused, or to the end of its life.
    revoked_accepted: u64,
    /// The longest that one was accepted after its revocation.
    lag: Duration,
}

struct Client {
    holder: Holder,
    asked_at: Instant,
    revoked_at: Option<Instant>,
    was_refused: bool,
}

/// `beside` is the folder where the CA runs.
pub fn visit_until(over: &AtomicBool, verifier: &Verifier, beside: &Path) -> Verdicts {
    let kind = verifier.kind;
    let mut verdicts =
        Verdicts { kind, count: 0, valid_refused: 0, revoked_accepted: 0, lag: Duration::ZERO };
    let mut clients = VecDeque::new();
    for turn in (0..).take_while(|_| !over.load(SeqCst)) {
        // The CA may have been killed.
        clients.extend(Client::new(beside, turn % 3 == 0));
        while let Some(old) = clients.pop_front_if(|it| it.asked_at.elapsed() > LIFE) {
            verdicts.revoked_accepted += u64::from(old.revoked_at.is_some() && !old.was_refused);
        }
        for client in clients.iter_mut().rev() {
            let verdict = verifier.verdict(&client.holder);
            if client.asked_at.elapsed() <= LIFE {
                verdicts.add(client, verdict, verifier);
            }
        }
        thread::sleep(TURN);
    }
    verdicts
}

pub fn report(all: &[&Verdicts]) {
    for kind in Kind::ALL {
        let sum = |of: fn(&Verdicts) -> u64| -> u64 {
            all.iter().filter(|it| it.kind == kind).map(|it| of(it)).sum()
        };
        let refused = sum(|it| it.valid_refused);
        let accepted = sum(|it| it.revoked_accepted);
        let count = sum(|it| it.count);
        let measured = format!("{refused} valid refused, {accepted} revoked accepted, of {count}");
        let is_met = count > 0 && refused + accepted == 0;
        judged(format!("Clients of {kind:?} meanwhile"), measured, "none", is_met);
    }
    let lag = all.iter().map(|it| it.lag).max().unwrap_or_default();
    figure(
        "The longest that a revocation took to reach one",
        format!("{:.1} s", lag.as_secs_f64()),
    );
}

impl Client {
    fn new(beside: &Path, is_revoked: bool) -> Option<Self> {
        let asked_at = Instant::now();
        let holder = Holder::issue(beside).ok()?;
        if is_revoked {
            holder.revoke(beside).ok()?;
        }
        Some(Self {
            holder,
            asked_at,
            revoked_at: is_revoked.then(Instant::now),
            was_refused: false,
        })
    }
}

impl Verdicts {
    fn add(&mut self, client: &mut Client, verdict: Result<(), String>, verifier: &Verifier) {
        self.count += 1;
        match (client.revoked_at, verdict) {
            (None, Ok(())) => {}
            (None, Err(reason)) => {
                eprintln!("A valid client was refused: {reason}\n{}", verifier.latest_logs());
                self.valid_refused += 1;
            }
            (Some(_), Err(_)) => client.was_refused = true,
            (Some(_), Ok(())) if client.was_refused => self.revoked_accepted += 1,
            (Some(at), Ok(())) => self.lag = self.lag.max(at.elapsed()),
        }
    }
}
