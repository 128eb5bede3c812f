//! Keys for callers that send no CSR.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::{
    ca::{Error, Load, Permit, admission::Pool},
    pki::{KeyAlgorithm, PrivateKey},
    policy::Principal,
};

/// An RSA key takes from 70 ms to seconds, so few are made at once and few may wait.
pub struct KeyGenerator {
    waiting: Pool,
    /// Admits to the workers' queue, so that one caller's flood is not all ahead of another's key.
    turns: Pool,
    workers: Arc<Semaphore>,
}

impl KeyGenerator {
    pub fn new() -> Self {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
        Self {
            waiting: Pool::new(Load::RsaKey.limit()),
            turns: Pool::new(2 * workers),
            workers: Arc::new(Semaphore::new(workers)),
        }
    }

    pub async fn generate(
        &self,
        holder: &Principal,
        algorithm: KeyAlgorithm,
    ) -> Result<PrivateKey, Error> {
        let waiting = || self.waiting.take(holder).ok_or(Error::Overloaded(Load::RsaKey));
        self.generate_in_turn(holder, algorithm, algorithm.is_rsa().then(waiting).transpose()?)
            .await
    }

    /// For a caller that bounds its own waiting.
    pub async fn generate_in_turn(
        &self,
        holder: &Principal,
        algorithm: KeyAlgorithm,
        waiting: Option<Permit>,
    ) -> Result<PrivateKey, Error> {
        if !algorithm.is_rsa() {
            return Ok(PrivateKey::generate(algorithm)?);
        }
        let turn = self.turns.turn(holder).await;
        let worker = self.workers.clone().acquire_owned().await;
        // The permits go with the work, which goes on if the caller hangs up.
        let work = move || {
            let _held = (waiting, turn, worker);
            PrivateKey::generate(algorithm)
        };
        Ok(tokio::task::spawn_blocking(work).await??)
    }
}
