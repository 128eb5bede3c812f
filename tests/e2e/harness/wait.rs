//! Waiting on conditions.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

/// Long enough for a machine that is compiling beside the tests. Only a failure waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `check` gives `true`, `Some` or `Ok`, and returns what is inside.
#[track_caller]
pub fn eventually<A: Attempt>(what: &str, mut check: impl FnMut() -> A) -> A::Value {
    let start = Instant::now();
    loop {
        match check().outcome() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > PATIENCE => {
                panic!("waited {PATIENCE:?} in vain for: {what}\nlast seen: {last}")
            }
            Err(_) => sleep((start.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
        }
    }
}

/// Asserts that `check` stays true for a while: the way to show that nothing happens.
#[track_caller]
pub fn throughout(period: Duration, what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let over = start.elapsed() >= period;
        assert!(check(), "after {:?} it was no longer so that: {what}", start.elapsed());
        if over {
            return;
        }
        sleep(LONGEST_PAUSE);
    }
}

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What a polled condition may return.
pub trait Attempt {
    type Value;
    fn outcome(self) -> Result<Self::Value, String>;
}

impl Attempt for bool {
    type Value = ();
    fn outcome(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Attempt for Option<T> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".into())
    }
}

impl<T, E: Debug> Attempt for Result<T, E> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}
