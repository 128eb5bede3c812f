//! A token that comes and goes. After any failure it is logged in to again, once.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{RwLock, RwLockWriteGuard};
use tokio::runtime::Handle;

use super::{
    link::{Link, TokenSettings, Visit},
    pin::RefusedPins,
};
use crate::keys::signer::{Result, unavailable};

/// The least time between two logins, so that a flood of calls does not become one of logins.
const LOGIN_INTERVAL: Duration = Duration::from_secs(1);

pub struct Token {
    settings: TokenSettings,
    refused_pins: Arc<RefusedPins>,
    /// Calls share it. Finalising a module while a call is inside would crash the process.
    state: RwLock<State>,
}

struct State {
    link: Result<Link>,
    next_login: Instant,
}

impl Token {
    pub fn new(settings: TokenSettings) -> Self {
        let link = Err(unavailable("the token has not been reached yet"));
        Self {
            settings,
            refused_pins: Arc::default(),
            state: RwLock::new(State { link, next_login: Instant::now() }),
        }
    }

    /// `work` may be called twice.
    pub fn run<T>(&self, work: impl Fn(&Visit) -> Result<T>) -> Result<T> {
        let attempt = |state: &State| state.link.as_ref().map_err(Clone::clone)?.visit(&work);
        if let Ok(done) = attempt(&self.state.read()) {
            return Ok(done);
        }
        let mut state = self.state.write();
        if state.next_login <= Instant::now() {
            // The old link must let go of the module first.
            state.link = Err(unavailable("the token is being logged in to"));
            state.link = Link::open(&self.settings, &self.refused_pins);
            state.next_login = Instant::now() + LOGIN_INTERVAL;
        }
        attempt(&RwLockWriteGuard::downgrade(state))
    }
}

impl Drop for Token {
    /// Logging out blocks like any other call, and a silent token must not hold up a stop.
    fn drop(&mut self) {
        let link = mem::replace(&mut self.state.get_mut().link, Err(unavailable("it is closed")));
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(|| drop(link));
        }
    }
}
