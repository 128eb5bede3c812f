//! The table on standard output, and the statistics in it.

use std::{fmt::Display, time::Duration};

pub fn heading() {
    println!("\n| | Measured | Target | |\n| --- | --- | --- | --- |");
}

/// A figure that has no target.
pub fn figure(what: impl Display, measured: impl Display) {
    println!("| {what} | {measured} | | |");
}

pub fn judged(what: impl Display, measured: impl Display, target: &str, met: bool) {
    println!("| {what} | {measured} | {target} | {} |", if met { "met" } else { "MISSED" });
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(50, values)
}

/// By nearest rank, so 100 gives the largest.
pub fn percentile(percent: usize, values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}
