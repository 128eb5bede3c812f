use std::time::Duration;

use crate::pki;

/// Doubles with each failure, less up to a quarter so that those who failed together do not return together.
pub fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    let [jitter] = pki::random().unwrap_or_default();
    first
        .saturating_mul(1 << failures.min(16))
        .min(longest)
        .mul_f32(1.0 - f32::from(jitter) / 1024.0)
}
