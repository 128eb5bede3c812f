//! A certificate now, and all that its holder must know from then on.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::{Issuance, Issued, KeySource, Order, Renewals, issuance::granted_lifetime};
use crate::{
    ca::{CertificateInfo, Error, Operation, Session, State, Subscription},
    pki::{Identity, Serial},
    policy::TokenId,
    rotation::RenewalReason,
    store::Record,
};

impl Issuance {
    /// Ends after an error. `current` is the certificate that a returning caller holds.
    pub fn watch(
        self: &Arc<Self>,
        session: Session,
        order: Order,
        current: Option<Serial>,
    ) -> BoxStream<'static, Result<Issued, Error>> {
        Stream::new(self.clone(), session, order).run(current)
    }

    /// The same for a machine, which gets no certificate this way: the stream ends when `held` is due.
    pub(in crate::ca) async fn follow(
        self: &Arc<Self>,
        session: Session,
        order: Order,
        held: Issued,
    ) -> Result<BoxStream<'static, Result<Issued, Error>>, Error> {
        if self.renewals.due(&held.certificate.chain).await?.at <= self.renewals.clock.now() {
            return Err(Error::NextKeyNeeded);
        }
        let wanted = self.authorize(&session, &order).await?.profile().lifetime;
        if held.certificate.record.lifetime.is_some_and(|granted| granted != wanted) {
            return Err(Error::NextKeyNeeded);
        }
        let mut rest = Stream::new(self.clone(), session, order);
        rest.hold(held.clone());
        Ok(stream::iter([Ok(held)]).chain(rest.run(None)).boxed())
    }
}

struct Stream {
    issuance: Arc<Issuance>,
    changes: watch::Receiver<Arc<State>>,
    /// When the token changes, or a certificate that was sent is revoked.
    woken: Arc<Notify>,
    _token: Option<Subscription<TokenId>>,
    session: Session,
    order: Order,
    held: Option<Issued>,
    /// The unexpired certificates of this stream, each with its end.
    sent: Vec<(Serial, Timestamp, Subscription<Serial>)>,
}

impl Stream {
    fn new(issuance: Arc<Issuance>, session: Session, order: Order) -> Self {
        let cache = &issuance.renewals.cache;
        let woken = Arc::new(Notify::new());
        Self {
            _token: session.token_id().map(|id| cache.changed_tokens.subscribe(id, waker(&woken))),
            changes: cache.watch(),
            issuance,
            woken,
            session,
            order: Order { is_streamed: true, ..order },
            held: None,
            sent: Vec::new(),
        }
    }

    fn run(self, current: Option<Serial>) -> BoxStream<'static, Result<Issued, Error>> {
        let next = move |mut stream: Self| async move {
            let issued = match stream.held.take() {
                Some(held) => stream.next(held).await?,
                None => Box::pin(stream.first(current)).await?,
            };
            stream.hold(issued.clone());
            Ok(Some((issued, stream)))
        };
        stream::try_unfold(self, next).boxed()
    }

    async fn first(&mut self, current: Option<Serial>) -> Result<Issued, Error> {
        match self.resume(current).await? {
            Some(resumed) => Ok(resumed),
            None => self.issue(Operation::Issue).await,
        }
    }

    /// What is large is boxed, since most of the time this only waits, and for each of many streams.
    async fn next(&mut self, held: Issued) -> Result<Issued, Error> {
        let renewals = self.issuance.renewals.clone();
        let mut was_woken = false;
        loop {
            let state = self.changes.borrow_and_update().clone();
            let review_at = self.session.refresh().await?;
            // An open stream counts as renewed, so it ends as soon as its rights would not do for that.
            if std::mem::take(&mut was_woken) {
                Box::pin(self.issuance.authorize(&self.session, &self.order)).await?;
            }
            let renewal = Box::pin(renewals.due(&held.certificate.chain)).await?;
            // A machine renews on a new connection, which after a leak only the new bundle verifies.
            if self.session.is_enrolment() && !renewals.cache.state().trusts_as(&held.state) {
                return Ok(Issued { state: renewals.cache.state(), ..held });
            }
            if renewal.at <= renewals.clock.now() {
                self.prepare_for(renewal.reason)?;
                let renewed = Box::pin(self.issue(Operation::Renew)).await;
                let state = renewals.cache.state();
                // A leaked root must leave even a holder that can get no certificate now.
                let owes_bundle = !state.trusts_as(&held.state) && !state.authorities.is_vacant();
                return match renewed {
                    Err(_) if owes_bundle && state.halted.is_none() => Ok(Issued { state, ..held }),
                    renewed => renewed,
                };
            }
            if !state.trusts_as(&held.state) {
                return Ok(Issued { state, ..held });
            }
            let wake_at = review_at.map_or(renewal.at, |at| at.min(renewal.at));
            tokio::select! {
                () = tokio::time::sleep(renewals.clock.until(wake_at)) => {}
                () = self.woken.notified() => was_woken = true,
                _ = self.changes.changed() => {}
            }
        }
    }

    /// The certificate that a returning caller holds, if it fits the order and is not due.
    async fn resume(&mut self, current: Option<Serial>) -> Result<Option<Issued>, Error> {
        let (Some(serial), KeySource::Csr(csr)) = (current, &self.order.key) else {
            return Ok(None);
        };
        let renewals = &self.issuance.renewals;
        let grant = self.issuance.authorize(&self.session, &self.order).await?;
        let record = renewals.store.certificate(serial).await?.filter(|record| {
            self.session.caller().holds(&record.holder(), record.issued_at)
                && record.certificate.public_key() == csr.public_key()
        });
        let Some(record) = record else { return Ok(None) };
        self.order.line = Some(record.line());
        let profile = grant.profile();
        let state = renewals.cache.state();
        let now = renewals.clock.now();
        let fits = Identity::of(&record.certificate)
            .is_some_and(|held| self.order.is_met_by(held, &profile.identity))
            && granted_lifetime(&record, &state.authorities)
                .is_none_or(|it| it == profile.lifetime);
        let certificate = CertificateInfo::new(record, &state.authorities, now);
        let renewal = renewals.due(&certificate.chain).await?;
        if renewal.at <= now {
            return self.prepare_for(renewal.reason).map(|()| None);
        }
        let warnings = Vec::new();
        Ok(fits.then_some(Issued { certificate, key: None, state, warnings, is_recorded: true }))
    }

    fn prepare_for(&mut self, reason: RenewalReason) -> Result<(), Error> {
        if self.session.is_enrolment() {
            return Err(Error::NextKeyNeeded);
        }
        if reason == RenewalReason::Revoked && matches!(self.order.key, KeySource::Csr(_)) {
            return Err(Error::RekeyRequired);
        }
        self.order.reason = reason.to_string();
        Ok(())
    }

    async fn issue(&self, operation: Operation) -> Result<Issued, Error> {
        match self.issuance.fulfil(&self.session, &self.order, operation).await {
            Err(Error::KeyRevoked) => Err(Error::RekeyRequired),
            outcome => outcome,
        }
    }

    fn hold(&mut self, issued: Issued) {
        let Renewals { cache, clock, .. } = &self.issuance.renewals;
        let Record { serial, certificate, .. } = &issued.certificate.record;
        let now = clock.now();
        let subscription = cache.revoked.subscribe(*serial, waker(&self.woken));
        self.sent.retain(|(sent, end, _)| sent != serial && now <= *end);
        self.sent.push((*serial, certificate.not_after(), subscription));
        self.order.line = Some(issued.certificate.record.line());
        self.held = Some(issued);
    }
}

pub fn waker(woken: &Arc<Notify>) -> impl Fn() + use<> {
    let woken = woken.clone();
    move || woken.notify_one()
}
