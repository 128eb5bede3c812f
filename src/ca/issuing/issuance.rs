//! The one way to a certificate, whoever's key signs it: admit, grant, sign, record, and only then hand it out.

use std::{pin::pin, sync::Arc, time::Instant};

use jiff::SignedDuration;
use parking_lot::Mutex;

use super::{KeyGenerator, KeySource, Order, Renewals};
use crate::{
    ca::{
        Admission, CertificateInfo, Error, Operation, Session, State,
        admission::{Expense, Ticket},
        inventory::controlled_record,
        journal::{Journal, about, event},
        signing::Signing,
        state::ATTEMPTS,
    },
    pki::{AuthorityId, BACKDATE, Content, Csr, Identity, KeyAlgorithm, Name, PrivateKey, Serial},
    policy::{Caller, Grant, Policy, Principal, Refusal, Role, Token},
    rotation::{Authorities, Authority},
    store::{Action, Change, Record, StoreError},
};

pub struct Issuance {
    pub(in crate::ca) admission: Arc<Admission>,
    pub policy: Policy,
    pub(in crate::ca) keys: KeyGenerator,
    pub(in crate::ca) renewals: Renewals,
    pub(in crate::ca) signing: Signing,
    pub(in crate::ca) journal: Journal,
    /// Who signed the certificate that the endpoint presents.
    pub(in crate::ca) endpoint_issuer: Mutex<Option<AuthorityId>>,
}

#[derive(Clone)]
pub struct Issued {
    pub certificate: CertificateInfo,
    /// Only if it was generated.
    pub key: Option<PrivateKey>,
    pub state: Arc<State>,
    pub warnings: Vec<String>,
    /// False only for an essential principal's, on a full disk.
    pub(super) is_recorded: bool,
}

impl Issuance {
    pub async fn issue(&self, session: &Session, order: &Order) -> Result<Issued, Error> {
        self.fulfil(session, order, Operation::Issue).await
    }

    /// Issues a certificate like an earlier one, under today's policy.
    pub async fn renew(
        &self,
        session: &Session,
        serial: Serial,
        csr: Option<Csr>,
    ) -> Result<Issued, Error> {
        let order = self.order_like(session, Operation::Renew, serial, csr).await?;
        self.fulfil(session, &order, Operation::Renew).await
    }

    pub(in crate::ca) async fn order_like(
        &self,
        session: &Session,
        operation: Operation,
        serial: Serial,
        csr: Option<Csr>,
    ) -> Result<Order, Error> {
        let earlier = self.admission.run(session, operation.on(serial), async {
            let earlier = controlled_record(&self.journal.store, session.caller(), serial).await?;
            let same_key = |csr: &Csr| csr.public_key() == earlier.certificate.public_key();
            if earlier.revocation.is_some() && csr.as_ref().is_some_and(same_key) {
                return Err(Error::RekeyRequired);
            }
            let content = Content::of(&earlier.certificate).unwrap_or_default();
            Ok((Identity::try_from(&content).map_err(Refusal::Profile)?, earlier))
        });
        let (identity, earlier) = earlier.await?;
        let leaf = &earlier.certificate;
        let state = self.renewals.cache.state();
        let algorithm = leaf.public_key().algorithm().unwrap_or_default();
        let lifetime = granted_lifetime(&earlier, &state.authorities);
        Ok(Order {
            lifetime: lifetime.map(|it| it.min(self.policy.longest_for(session.caller()))),
            reason: format!("renews {serial}"),
            line: Some(earlier.line()),
            ..Order::of(identity, csr.map_or(KeySource::Generate(algorithm), KeySource::Csr))
        })
    }

    /// A certificate that was issued earlier, with today's chain and bundle.
    pub(in crate::ca) async fn on_record(&self, record: Record) -> Result<Issued, Error> {
        let Renewals { cache, clock, .. } = &self.renewals;
        if cache.state().authorities.find(record.authority).is_none() {
            cache.refresh().await?;
        }
        let state = cache.state();
        let certificate = CertificateInfo::new(record, &state.authorities, clock.now());
        Ok(Issued { certificate, key: None, state, warnings: Vec::new(), is_recorded: true })
    }

    /// A key for an order whose way in must hold it first. Slow ones take turns by `holder`.
    pub async fn generate_key(
        &self,
        holder: &Principal,
        algorithm: KeyAlgorithm,
    ) -> Result<PrivateKey, Error> {
        self.keys.generate_in_turn(holder, algorithm, None).await
    }

    /// Whether the order would be granted. Nothing is signed.
    pub async fn authorize(&self, session: &Session, order: &Order) -> Result<Grant, Error> {
        let wanted = self.wanted(session, order);
        let names = audited_names(&wanted, order);
        let work = async { self.grant(session, wanted?, order).await };
        let operation =
            if session.is_enrolment() { Operation::RenewByKey } else { Operation::Issue };
        self.admission.run(session, operation.for_names(&names), work).await
    }

    pub(in crate::ca) async fn fulfil(
        &self,
        session: &Session,
        order: &Order,
        operation: Operation,
    ) -> Result<Issued, Error> {
        let caller = session.caller();
        let started = Instant::now();
        let wanted = self.wanted(session, order);
        let names = audited_names(&wanted, order);
        let work = async {
            let grant = self.grant(session, wanted?, order).await?;
            let ticket = self.admission.ticket(session, Expense::Certificates)?;
            let counted = self.admission.rates.count(caller).await?;
            let issued = self.sign_and_record(session, order, &grant, &ticket, operation).await;
            if let Some(counted) = counted {
                counted.settle(issued.is_ok());
            }
            issued
        };
        // The work's state is large, and unless it is pinned here each layer above copies it.
        let issued = self.admission.run(session, operation.for_names(&names), pin!(work)).await?;
        self.journal.counters.count_issue(&issued.certificate.record, started.elapsed());
        Ok(issued)
    }

    fn wanted(&self, session: &Session, order: &Order) -> Result<Wanted, Error> {
        if let Some(token) = &order.child {
            return Ok(Wanted::Child(token.clone()));
        }
        match &order.content {
            Some(content)
                if !order
                    .issuer
                    .is_bound_by_policy(&self.renewals.cache.state().authorities)? =>
            {
                Ok(Wanted::Verbatim(content.clone()))
            }
            _ => order.identity(&self.policy, &session.caller().principal).map(Wanted::Identity),
        }
    }

    async fn grant(
        &self,
        session: &Session,
        wanted: Wanted,
        order: &Order,
    ) -> Result<Grant, Error> {
        let caller = session.caller();
        match wanted {
            Wanted::Verbatim(content) => {
                Ok(self.policy.grant_verbatim(caller, content, order.lifetime))
            }
            Wanted::Child(token) => {
                let grant = self.policy.grant_child(caller, &token, order.lifetime);
                grant.ok_or_else(|| Error::role_missing(caller, Role::Subordinate))
            }
            Wanted::Identity(identity) => {
                let entitled = session.entitled(&identity).await?;
                let caller = entitled.as_ref().unwrap_or(caller);
                let grant = self.policy.grant(caller, identity, order.lifetime)?;
                if !caller.principal.is_essential() {
                    self.renewals.cache.state().obey_parent(&grant.profile().identity)?;
                }
                Ok(grant)
            }
        }
    }

    async fn sign_and_record(
        &self,
        session: &Session,
        order: &Order,
        grant: &Grant,
        ticket: &Ticket<'_>,
        operation: Operation,
    ) -> Result<Issued, Error> {
        let caller = session.caller();
        let generated;
        let (public_key, key) = match &order.key {
            KeySource::Csr(csr) => (csr.public_key(), None),
            KeySource::Proven(key) => (key, None),
            KeySource::Generate(algorithm) => {
                generated = self.keys.generate(&caller.principal, *algorithm).await?;
                (generated.public_key(), Some(&generated))
            }
        };
        for _ in 0..ATTEMPTS {
            let state = self.renewals.cache.state();
            // After the roots are read, so that a child that was cut off for a leak can get nothing
            // under the root that replaces the leaked one.
            if order.child.is_some() {
                session.check().await?;
            }
            let mut record = self
                .signing
                .granted(&state, grant, public_key, &order.issuer, order.not_after)
                .await?;
            record.acme_account.clone_from(&order.acme_account);
            record.member.clone_from(&caller.member);
            let is_kept = order.is_streamed || operation == Operation::RenewByKey;
            record.first = order.line.or(is_kept.then_some(record.serial));
            let change = recording(&record, &state, caller, order, operation);
            let is_recorded = match ticket.commit(change).await {
                Ok(()) => true,
                Err(StoreError::DiskFull) if caller.principal.is_essential() => {
                    let serial = record.serial;
                    tracing::warn!(%serial, "the disk is full, so the endpoint's certificate is not on record");
                    false
                }
                // The roots have changed, so it must be signed again.
                Err(StoreError::Stale | StoreError::WentBack) => {
                    self.renewals.cache.refresh().await?;
                    continue;
                }
                Err(StoreError::BlockedKey) => return Err(Error::KeyRevoked),
                Err(error) => return Err(error.into()),
            };
            let mut warnings = order.warnings(&grant.profile().identity);
            warnings.extend(cut_short(&record));
            warnings.extend(refused_by_rustls(&record, &state.authorities));
            let now = record.issued_at;
            let certificate = CertificateInfo::new(record, &state.authorities, now);
            return Ok(Issued { certificate, key: key.cloned(), state, warnings, is_recorded });
        }
        Err(StoreError::Stale.into())
    }
}

/// What the policy is asked for.
enum Wanted {
    Identity(Identity),
    /// From an issuer apart from our bundle.
    Verbatim(Arc<Content>),
    Child(Arc<Token>),
}

fn audited_names(wanted: &Result<Wanted, Error>, order: &Order) -> Vec<Name> {
    match wanted {
        Ok(Wanted::Identity(identity)) => identity.names.to_vec(),
        _ => order.names.clone(),
    }
}

/// The record with its audit event, and what else must be stored with it or not at all.
fn recording(
    record: &Record,
    state: &State,
    caller: &Caller,
    order: &Order,
    operation: Operation,
) -> Change {
    let Record { serial, certificate, issued_at, .. } = record;
    // An event lists only DNS names and addresses, so the rest goes with its reason.
    let rest = certificate.claims().split_off(certificate.names().len());
    let reason = rest.iter().chain([&order.reason]).filter(|part| !part.is_empty());
    let reason = Vec::from_iter(reason.map(String::as_str)).join("; ");
    let event = event(*issued_at, caller, operation.action(), serial, reason);
    let authorities_version = state.authorities_version;
    Change {
        action: Action::Issue { record: record.clone(), authorities_version },
        events: vec![about(certificate.names(), event)],
        documents: order.documents.as_ref().map(|documents| documents(record)).unwrap_or_default(),
        despite_freeze: caller.principal.is_essential(),
    }
}

/// For a record of format 1 this is unknown if its issuer's end cut it short.
pub fn granted_lifetime(record: &Record, ours: &Authorities) -> Option<SignedDuration> {
    let issuer_end = ours.find(record.authority).map(Authority::not_after);
    let is_whole = issuer_end != Some(record.certificate.not_after());
    record.lifetime.or_else(|| is_whole.then(|| actual_lifetime(record)))
}

fn cut_short(record: &Record) -> Option<String> {
    let end = record.certificate.not_after();
    (actual_lifetime(record).as_secs() < record.lifetime?.as_secs())
        .then(|| format!("the lifetime was cut short: its issuer ends at {end}"))
}

fn refused_by_rustls(record: &Record, ours: &Authorities) -> Option<String> {
    let issuer = ours.find(record.authority).filter(|_| !record.certificate.uris().is_empty())?;
    issuer.path().any(|ca| ca.limits_uris()).then(|| {
        "rustls refuses this certificate, as it does every URI under a CA that limits URIs".into()
    })
}

fn actual_lifetime(Record { certificate, .. }: &Record) -> SignedDuration {
    certificate.not_after().duration_since(certificate.not_before()) - BACKDATE
}
