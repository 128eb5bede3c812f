//! The checks in their order: credential, share of the work, role and halt. Refusals are audited.

use std::{
    collections::HashMap,
    fmt::Display,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::SignedDuration;
use parking_lot::Mutex;

use super::{
    Attempt, Authenticator, Credential, Expense, Identified, Load, Operation, Permit, Pool, Proof,
    Rates, Session, Shares, Ticket, TokenSecrets, operation::Stopped, refusals::Refusals,
};
use crate::{
    ca::{
        Error, ErrorKind, Halt,
        journal::{Journal, about, event},
    },
    policy::{Caller, Delegate, Payer, Principal, Role, Token},
    store::{AuditEvent, Disk},
};

pub struct Admission {
    authenticators: Vec<Arc<dyn Authenticator>>,
    tokens: TokenSecrets,
    pub(in crate::ca) rates: Rates,
    pub(in crate::ca) shares: Shares,
    journal: Journal,
    /// Anonymous callers have pools apart, so that they cannot crowd out the others.
    pools: Mutex<HashMap<(Load, bool), Pool>>,
    refusals: Mutex<Refusals>,
}

/// Whose share of a pool some work counts against.
#[derive(Clone, Copy, Hash)]
pub enum Holder<'a> {
    Anonymous(IpAddr),
    Known(&'a Principal),
}

impl<'a> From<&'a Caller> for Holder<'a> {
    fn from(caller: &'a Caller) -> Self {
        match caller.payer {
            Payer::Address(address) => Self::Anonymous(address),
            _ => Self::Known(&caller.principal),
        }
    }
}

impl Admission {
    pub(in crate::ca) fn new(
        tokens: TokenSecrets,
        mut authenticators: Vec<Arc<dyn Authenticator>>,
        shares: Shares,
        journal: Journal,
    ) -> Self {
        authenticators.insert(0, Arc::new(tokens.clone()));
        Self {
            authenticators,
            rates: Rates::new(journal.store.clone(), tokens.clock.clone()),
            tokens,
            shares,
            journal,
            pools: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// Admits whoever has sent this credential.
    pub async fn admit(&self, credential: Credential<'_>, load: Load) -> Result<Session, Error> {
        self.open_identified(self.identify(credential).await, credential.peer, load).await
    }

    /// Admits a principal that has sent no credential, on the word of a delegate.
    pub fn admit_for(&self, delegate: Delegate, caller: Caller) -> Result<Session, Error> {
        if !delegate.may_act_for(&caller) {
            return Err(Error::NotDelegated(caller.principal));
        }
        self.open(caller, None, if delegate == Delegate::Acme { Load::Call } else { Load::Managed })
    }

    /// Admits a workload for which a node proxy asks, and says on what grounds. The workload pays,
    /// so that no tenant can use up the share of a proxy that all depend on.
    pub async fn admit_behind(
        &self,
        proxy: &Session,
        workload: Principal,
    ) -> Result<(Session, String), Error> {
        let proof = proxy.proof.as_ref().ok_or_else(|| Error::NotDelegated(workload.clone()))?;
        let attempt = Operation::Issue.on(&workload);
        let grounds = self.run(proxy, attempt, proof.vouch_for(&workload)).await?;
        let mut caller = Caller::new(workload, Role::Requester, proxy.caller.peer);
        caller.rate = proxy.caller.rate;
        Ok((Session { caller, ..proxy.clone() }, grounds))
    }

    /// Admits an ACME account as the token with this hash. Only a token with an ACME key allows that.
    pub async fn admit_bound(&self, hash: [u8; 32], peer: SocketAddr) -> Result<Session, Error> {
        let allows_acme = |token: &Token| token.acme_key.is_some();
        let hash = self.tokens.cache.tokens().after_rolls(hash);
        let identified = self.tokens.holder_of(hash, Some(peer), allows_acme).await;
        self.open_identified(identified, Some(peer), Load::Call).await
    }

    /// Admits someone over ACME who has no token, and so no names.
    pub fn admit_unbound(
        &self,
        account: &str,
        peer: SocketAddr,
        max_lifetime: SignedDuration,
    ) -> Result<Session, Error> {
        let mut caller = Caller::new(Principal::Acme(account.into()), Role::Requester, Some(peer));
        caller.payer = Payer::at(peer.ip());
        caller.max_lifetime = Some(max_lifetime);
        self.admit_for(Delegate::Acme, caller)
    }

    /// Lets the session add to the store, unless its payer has had its share.
    pub(in crate::ca) fn ticket<'a>(
        &'a self,
        session: &'a Session,
        expense: Expense,
    ) -> Result<Ticket<'a>, Error> {
        self.shares.admit(&session.caller, expense, self.journal.store.disk())?;
        Ok(Ticket { payer: &session.caller.payer, shares: &self.shares, journal: &self.journal })
    }

    pub(in crate::ca) fn problems(&self) -> impl Iterator<Item = String> {
        self.authenticators.iter().filter_map(|it| it.problem())
    }

    /// A share of a pool, unless the holder has had its own.
    pub fn take(&self, holder: Holder, load: Load) -> Result<Permit, Error> {
        self.pool(holder, load).take(holder).ok_or_else(|| {
            self.journal.counters.count_failure(ErrorKind::Overloaded);
            Error::Overloaded(load)
        })
    }

    /// Waits for a share of a pool. Only work that holds another permit may wait.
    pub async fn queue(&self, holder: Holder<'_>, load: Load) -> Permit {
        self.pool(holder, load).turn(holder).await
    }

    /// Audits a request that its way in could not make sense of.
    pub async fn refuse(&self, caller: &Caller, attempt: Attempt<'_>, reason: impl Display) {
        self.failed(caller, attempt, ErrorKind::Invalid, reason).await;
    }

    /// Audits a refusal that a way in has made by the rules of its protocol.
    pub async fn deny(&self, caller: &Caller, attempt: Attempt<'_>, reason: impl Display) {
        self.failed(caller, attempt, ErrorKind::Denied, reason).await;
    }

    /// Counts an error that has ended an attempt, and audits it if it is a refusal.
    pub async fn fail(&self, caller: &Caller, attempt: Attempt<'_>, error: &Error) {
        self.failed(caller, attempt, error.kind(), error).await;
    }

    /// Does `work` if the caller may attempt it now. A refusal by either is audited.
    pub(in crate::ca) async fn run<T>(
        &self,
        session: &Session,
        attempt: impl Into<Attempt<'_>>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let attempt = attempt.into();
        let outcome = match self.check(session, attempt.operation).await {
            Ok(()) => work.await,
            Err(error) => Err(error),
        };
        if let Err(error) = &outcome {
            self.fail(&session.caller, attempt, error).await;
        }
        outcome
    }

    /// For a read, whose own failures are not worth an audit event.
    pub(in crate::ca) async fn allow(
        &self,
        session: &Session,
        read: Operation,
    ) -> Result<(), Error> {
        self.run(session, read, async { Ok(()) }).await
    }

    /// Writes each count of repeated refusals when it is due, for ever.
    pub(in crate::ca) async fn write_counts(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let due = self.refusals.lock().due(Instant::now());
            self.write(due).await;
        }
    }

    /// Lets what callers have had count for less as time passes, for ever.
    pub(in crate::ca) async fn fade(&self) {
        loop {
            let began = Instant::now();
            tokio::time::sleep(Duration::from_secs(60)).await;
            self.shares.fade(began.elapsed());
            self.rates.forget_idle();
        }
    }

    /// Writes the counts that are not due yet, before the process ends.
    pub async fn flush(&self) {
        let pending = self.refusals.lock().drain();
        self.write(pending).await;
    }

    async fn identify(&self, credential: Credential<'_>) -> Result<Identified, Error> {
        let all = self.authenticators.iter();
        for authenticator in all.filter(|it| it.is_for_mesh() == credential.is_for_mesh) {
            if let Some(identified) = authenticator.identify(credential).await? {
                return Ok(identified);
            }
        }
        Err(credential.bearer.map_or(Error::NoCredential, |_| Error::UnknownToken))
    }

    async fn open_identified(
        &self,
        identified: Result<Identified, Error>,
        peer: Option<SocketAddr>,
        load: Load,
    ) -> Result<Session, Error> {
        if let Err(error) = &identified {
            let attempt = Operation::Authenticate.into();
            self.fail(&Caller::anonymous(peer), attempt, error).await;
        }
        let Identified { caller, proof } = identified?;
        self.open(caller, Some(proof), load)
    }

    fn open(
        &self,
        caller: Caller,
        proof: Option<Arc<dyn Proof>>,
        load: Load,
    ) -> Result<Session, Error> {
        let permit = Arc::new(self.take(Holder::from(&caller), load)?);
        Ok(Session { caller, proof, permit })
    }

    fn pool(&self, holder: Holder, load: Load) -> Pool {
        let key = (load, matches!(holder, Holder::Anonymous(_)));
        self.pools.lock().entry(key).or_insert_with(|| Pool::new(load.limit())).clone()
    }

    async fn check(&self, session: &Session, operation: Operation) -> Result<(), Error> {
        let Caller { principal, role, .. } = &session.caller;
        let rule = operation.rule();
        if let Some(proof) = &session.proof {
            proof.permit(&session.caller, operation).await?;
        }
        if *role < rule.role {
            return Err(Error::role_missing(&session.caller, rule.role));
        }
        session.check().await?;
        let state = self.tokens.cache.state();
        let heeds_halt = match rule.stopped {
            Stopped::Never => false,
            Stopped::WhileRestored => state.restored || state.halted == Some(Halt::NotCompared),
            Stopped::WhileHalted => !principal.is_essential(),
        };
        if heeds_halt { state.unless_halted().map(drop) } else { Ok(()) }
    }

    async fn failed(
        &self,
        caller: &Caller,
        attempt: Attempt<'_>,
        kind: ErrorKind,
        why: impl Display,
    ) {
        self.journal.counters.count_failure(kind);
        if !kind.is_refusal() {
            return;
        }
        let Attempt { operation, subject, names } = attempt;
        let now = self.tokens.clock.now();
        let event = about(names, event(now, caller, operation.action(), subject, why));
        let has_room = !self.journal.store.disk().is_some_and(Disk::is_near_reserve);
        let refusal = AuditEvent { refused: true, ..event };
        let first = self.refusals.lock().add(refusal, has_room, Instant::now());
        self.write(Vec::from_iter(first)).await;
    }

    async fn write(&self, events: Vec<AuditEvent>) {
        // Boxed, so that the future of every call does not grow by what only a refusal needs.
        Box::pin(stream::iter(events).for_each_concurrent(64, |it| self.journal.note(it))).await;
    }
}
