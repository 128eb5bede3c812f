//! The limit on a token's accounts, without counting them all for each new one.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::problem::Problem;
use crate::ca::Ca;

/// A token remembers each of its accounts that has changed its key, and every replica holds that.
const MAX_FOR_TOKEN: usize = 10_000;
/// A count is good for so many accounts. Each further replica can pass the limit by as many.
const STRIDE: usize = 256;
/// So that a refusal costs no count either.
const FULL_FOR: Duration = Duration::from_secs(60);

/// By token. It stays locked during a count, or all who came meanwhile would count too.
#[derive(Default)]
pub struct Headroom(Mutex<HashMap<String, Room>>);

enum Room {
    /// How many more accounts it may get before they are counted again.
    Left(usize),
    FullSince(Instant),
}

impl Headroom {
    /// Fails if a token, whose accounts lie under `prefix`, has all that it may.
    pub async fn take(&self, ca: &Ca, prefix: String) -> Result<(), Problem> {
        let mut all = self.0.lock().await;
        let room = all.entry(prefix.clone()).or_insert(Room::Left(0));
        let is_known = match room {
            Room::Left(left) => *left > 0,
            Room::FullSince(time) => time.elapsed() < FULL_FOR,
        };
        if !is_known {
            *room = match MAX_FOR_TOKEN - ca.documents.under(&prefix, MAX_FOR_TOKEN).await?.len() {
                0 => Room::FullSince(Instant::now()),
                left => Room::Left(left.min(STRIDE)),
            };
        }
        let Room::Left(left) = room else {
            let detail = format!("each token has at most {MAX_FOR_TOKEN} accounts");
            return Err(Problem::limited(detail, Duration::from_hours(24)));
        };
        *left -= 1;
        Ok(())
    }
}
