//! How long the fault tests run: briefly and always alike, unless the environment says otherwise.

use std::env;

/// How many times to cause the fault: `FAULT_ROUNDS`, or else `quick`.
pub fn rounds(quick: u64) -> u64 {
    setting("FAULT_ROUNDS", quick)
}

/// What the moments of the faults are drawn from.
pub fn seed() -> u64 {
    setting("FAULT_SEED", 1)
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}
