//! Ends a run that would otherwise hang.

use std::time::Duration;

pub async fn patiently<T>(what: &str, work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(180), work).await;
    outcome.unwrap_or_else(|_| panic!("waited in vain for: {what}"))
}
