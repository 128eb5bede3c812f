//! The way of a request: policy grants, pki signs, the store records, and only then it leaves.

use std::{sync::Arc, time::Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Semaphore;

use super::{
    Ca, Described, Error, Pool, Session, State,
    audit::{EventExt, event},
    quota::Ticket,
    state::ATTEMPTS,
};
use crate::{
    pki::{BACKDATE, Csr, KeyAlgorithm, Leaf, Name, Names, PrivateKey, PublicKey, Serial},
    policy::{Caller, Grant, Request},
    rotation::{Authority, Objection},
    store::{Action, Change, Record, StoreError},
};

#[derive(Clone)]
pub struct Order {
    /// If empty, the CSR's.
    pub names: Vec<Name>,
    pub key: KeySource,
    pub lifetime: Option<SignedDuration>,
    pub client_auth: bool,
    /// For the audit trail.
    pub reason: String,
}

impl Order {
    fn names(&self) -> Result<Names, Error> {
        let (field, names) = match &self.key {
            KeySource::Csr(csr) if self.names.is_empty() => {
                ("csr_pem", csr.names().map_err(|error| Error::invalid("csr_pem", error))?)
            }
            _ => ("dns_names", self.names.clone()),
        };
        Names::new(names).map_err(|error| Error::invalid(field, error))
    }

    fn warning(&self) -> Option<String> {
        matches!(&self.key, KeySource::Csr(csr) if self.names.is_empty() && csr.has_other_names())
            .then(|| "the CSR's names other than DNS names and addresses were left out".into())
    }
}

#[derive(Clone)]
pub enum KeySource {
    Csr(Csr),
    Generate(KeyAlgorithm),
}

#[derive(Clone)]
pub struct Issued {
    pub certificate: Described,
    /// Only if it was generated.
    pub key: Option<PrivateKey>,
    pub state: Arc<State>,
    pub warnings: Vec<String>,
    /// False only for the endpoint's own on a full disk, where operators must still get in.
    pub(super) is_recorded: bool,
}

impl Ca {
    pub async fn issue(&self, session: &Session, order: Order) -> Result<Issued, Error> {
        self.fulfil(session, &order, "issue").await
    }

    /// Issues a certificate like an earlier one, under today's policy.
    pub async fn renew(
        &self,
        session: &Session,
        serial: Serial,
        csr: Option<Csr>,
    ) -> Result<Issued, Error> {
        let earlier = async {
            let earlier = self.controlled_record(session, serial).await?;
            let same_key =
                |csr: &Csr| csr.public_key().id() == earlier.certificate.public_key().id();
            if earlier.revocation.is_some() && csr.as_ref().is_some_and(same_key) {
                return Err(Error::RekeyRequired);
            }
            Ok(earlier)
        };
        let earlier = self.audited(session, "renew", serial, earlier.await).await?;
        let leaf = &earlier.certificate;
        let algorithm = leaf.public_key().algorithm().unwrap_or_default();
        let order = Order {
            names: leaf.names().to_vec(),
            key: csr.map_or(KeySource::Generate(algorithm), KeySource::Csr),
            lifetime: self
                .asked_lifetime(&earlier)
                .map(|life| life.min(self.settings().max_lifetime)),
            client_auth: leaf.client_auth(),
            reason: format!("renews {serial}"),
        };
        self.fulfil(session, &order, "renew").await
    }

    /// The lifetime that a certificate was granted. For a record of format 1 that is unknown if its
    /// issuer's end cut it short.
    pub(super) fn asked_lifetime(&self, record: &Record) -> Option<SignedDuration> {
        if record.lifetime.is_some() {
            return record.lifetime;
        }
        let leaf = &record.certificate;
        let issuer_end = self.state().authorities.find(record.authority).map(Authority::not_after);
        (issuer_end != Some(leaf.not_after()))
            .then(|| leaf.not_after().duration_since(leaf.not_before()) - BACKDATE)
    }

    pub(super) async fn fulfil(
        &self,
        session: &Session,
        order: &Order,
        action: &str,
    ) -> Result<Issued, Error> {
        let started = Instant::now();
        let grant = self.grant(session, order, action).await?;
        let outcome = async {
            let ticket = self.admit(&session.caller, started)?;
            let signing =
                self.sign_and_record(&session.caller, order, &grant, ticket.as_ref(), action);
            signing.await.inspect_err(|_| ticket.into_iter().for_each(Ticket::refund))
        };
        match outcome.await {
            Ok(issued) => {
                self.0.counters.count_issue(&session.caller.name, started.elapsed());
                Ok(issued)
            }
            Err(error) => Err(self.not_issued(session, action, grant.names(), error).await),
        }
    }

    /// Secrets and the endpoint have no quota: the disk's reserve is kept for them.
    fn admit<'a>(&'a self, caller: &'a Caller, now: Instant) -> Result<Option<Ticket<'a>>, Error> {
        let is_exempt = caller.name == Caller::ENDPOINT || Caller::is_service(&caller.name);
        (!is_exempt).then(|| self.0.quotas.admit(caller, self.0.store.disk(), now)).transpose()
    }

    pub(super) async fn grant(
        &self,
        session: &Session,
        order: &Order,
        action: &str,
    ) -> Result<Grant, Error> {
        let mut names = match order.names() {
            Ok(names) => names,
            Err(error) => return Err(self.not_issued(session, action, &order.names, error).await),
        };
        if session.caller.name == Caller::ENDPOINT {
            names = self.state().authorities.active().permitted(&names).unwrap_or(names);
        }
        let request = Request {
            names: names.clone(),
            lifetime: order.lifetime,
            client_auth: order.client_auth,
        };
        let grant = self.entitled(session, &names).await.and_then(|entitled| {
            Ok(self.0.policy.grant(entitled.as_ref().unwrap_or(&session.caller), request)?)
        });
        match grant {
            Ok(grant) => Ok(grant),
            Err(error) => Err(self.not_issued(session, action, &names, error).await),
        }
    }

    async fn not_issued(
        &self,
        session: &Session,
        action: &str,
        names: &[Name],
        error: Error,
    ) -> Error {
        self.failed(event(&session.caller, action, "", &error).about(names), &error).await;
        error
    }

    async fn sign_and_record(
        &self,
        caller: &Caller,
        order: &Order,
        grant: &Grant,
        ticket: Option<&Ticket<'_>>,
        action: &str,
    ) -> Result<Issued, Error> {
        // Operators must be able to reach a CA that is halted or frozen.
        let for_endpoint = caller.name == Caller::ENDPOINT;
        if !for_endpoint {
            self.unhalted()?;
        }
        let generated;
        let (public_key, key) = match &order.key {
            KeySource::Csr(csr) => (csr.public_key(), None),
            KeySource::Generate(algorithm) => {
                generated = self.0.slow_keys.generate(caller, *algorithm).await?;
                (generated.public_key(), Some(&generated))
            }
        };
        for _ in 0..ATTEMPTS {
            let state = self.state();
            let (record, mut warnings) = sign(&state, caller, grant, public_key)?;
            warnings.extend(order.warning());
            if let Some(ticket) = ticket {
                ticket.charge(record.certificate.der().len());
            }
            let change = Change {
                events: vec![
                    event(caller, action, record.serial, &order.reason).about(grant.names()),
                ],
                action: Action::Issue {
                    record: record.clone(),
                    authorities_version: state.authorities_version,
                },
                despite_freeze: for_endpoint,
            };
            let is_recorded = match self.record(change).await {
                Ok(()) => true,
                Err(StoreError::DiskFull) if for_endpoint => {
                    tracing::warn!(serial = %record.serial, "the disk is full, so the endpoint's certificate is not on record");
                    false
                }
                // The root changed under us. What it signed has not left, and is dropped.
                Err(StoreError::Stale | StoreError::WentBack) => {
                    self.refresh().await?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let certificate = Described::new(record, &state.authorities);
            return Ok(Issued { certificate, key: key.cloned(), state, warnings, is_recorded });
        }
        Err(StoreError::Stale.into())
    }
}

fn sign(
    state: &State,
    caller: &Caller,
    grant: &Grant,
    key: &PublicKey,
) -> Result<(Record, Vec<String>), Error> {
    let authority = state.authorities.active();
    if state.authorities.find(key.id().into()).is_some() {
        return Err(Error::invalid("csr_pem", "the key is a CA's own: make a new one"));
    }
    match authority.objection(grant.names(), grant.client_auth()) {
        Some(why @ Objection::Name { .. }) => return Err(Error::invalid("dns_names", why)),
        Some(why @ Objection::ClientAuth { .. }) => return Err(Error::invalid("client_auth", why)),
        None => {}
    }
    let now = Timestamp::now();
    let second = now - SignedDuration::from_nanos(now.subsec_nanosecond().into());
    let (asked_end, issuer_end) = (second + grant.lifetime(), authority.not_after());
    let before_issuer = asked_end <= authority.not_before() && caller.name != Caller::ENDPOINT;
    let Some(issuer) = authority.issuer.as_ref().filter(|_| now < issuer_end && !before_issuer)
    else {
        return Err(Error::Unavailable(format!(
            "the authority {} is valid from {} to {issuer_end}, and the clock says {second}",
            authority.id,
            authority.not_before(),
        )));
    };
    let warnings = (issuer_end < asked_end)
        .then(|| format!("the lifetime was cut short: its issuer ends at {issuer_end}"));
    let serial = Serial::generate(now)?;
    let certificate = issuer.sign_leaf(&Leaf {
        serial,
        key,
        names: grant.names(),
        not_before: second - BACKDATE,
        not_after: asked_end.min(issuer_end),
        client_auth: grant.client_auth(),
    })?;
    let record = Record {
        serial,
        certificate,
        authority: authority.id,
        requester: caller.name.clone(),
        issued_at: now,
        generation: state.authorities.generation,
        lifetime: Some(grant.lifetime()),
        revocation: None,
    };
    Ok((record, Vec::from_iter(warnings)))
}

/// An RSA key takes from 70 ms to seconds, so few are made at once and few may wait.
pub(super) struct SlowKeys {
    places: Pool,
    /// Admits to the workers' queue, so that one caller's flood is not all ahead of another's key.
    turns: Pool,
    workers: Arc<Semaphore>,
}

impl SlowKeys {
    const PLACES: usize = 32;

    async fn generate(
        &self,
        caller: &Caller,
        algorithm: KeyAlgorithm,
    ) -> Result<PrivateKey, Error> {
        if !algorithm.is_rsa() {
            return Ok(PrivateKey::generate(algorithm)?);
        }
        let full = || {
            let why = "too many RSA keys are waiting: try again, send a CSR or use ecdsa-p256";
            Error::Overloaded(why.into())
        };
        let place = self.places.take(&caller.name).ok_or_else(full)?;
        let turn = self.turns.turn(&caller.name).await;
        let worker = self.workers.clone().acquire_owned().await.map_err(|_| full())?;
        // The permits go with the work, which goes on if the caller hangs up.
        let work = move || {
            let _held = (place, turn, worker);
            PrivateKey::generate(algorithm)
        };
        Ok(tokio::task::spawn_blocking(work).await??)
    }
}

impl Default for SlowKeys {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = cores.div_ceil(2);
        Self {
            places: Pool::new(Self::PLACES),
            turns: Pool::new(2 * workers),
            workers: Arc::new(Semaphore::new(workers)),
        }
    }
}
