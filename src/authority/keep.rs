//! Leaves that are kept fresh: streams, Services' Secrets and our own endpoint.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::{Ca, Described, Error, Issued, KeySource, Order, Session, State, lock};
use crate::{
    pki::{Certificate, Serial},
    policy::Caller,
    rotation::{Renewal, RenewalReason},
    store::Record,
};

impl Ca {
    /// A certificate now, and all that its holder must know from then on. Ends after an error.
    pub fn keep_issued(
        &self,
        session: Session,
        order: Order,
        current: Option<Serial>,
    ) -> BoxStream<'static, Result<Issued, Error>> {
        let (ca, changes) = (self.clone(), self.watch());
        let keeper = Keeper { ca, changes, session, order, held: None, sent: Vec::new() };
        let next = move |mut keeper: Keeper| async move {
            let issued = keeper.next(current).await?;
            keeper.hold(issued.clone());
            Ok(Some((issued, keeper)))
        };
        stream::try_unfold(keeper, next).boxed()
    }

    /// Tells whether a Secret, or a stream that is open now, gets a certificate's successor.
    pub(super) async fn is_kept_fresh(&self) -> Result<impl Fn(&Record) -> bool + use<>, Error> {
        let mut watched = self.0.watched.serials();
        watched.extend(self.0.store.shared_streams().await?);
        Ok(move |record: &Record| {
            Caller::is_service(&record.requester) || watched.contains(&record.serial)
        })
    }

    /// Lets the other replicas know what our streams hold.
    pub(super) async fn share_streams(&self) {
        const HEARTBEAT: Duration = Duration::from_secs(10);
        if !self.0.store.is_shared() {
            return std::future::pending().await;
        }
        loop {
            let serials = Vec::from_iter(self.0.watched.serials());
            // A failed store is reported already.
            let is_shared = self.0.store.share_streams(&serials).await.is_ok();
            tokio::time::sleep(Duration::from_millis(250)).await;
            if is_shared {
                let _ = tokio::time::timeout(HEARTBEAT, self.0.watched.changed.notified()).await;
            }
        }
    }

    /// When a chain, leaf first, must be replaced. The answer holds until the state changes.
    pub async fn assess(&self, chain: &[Certificate]) -> Result<Renewal, Error> {
        self.renewal(chain, false).await
    }

    async fn renewal(&self, chain: &[Certificate], last: bool) -> Result<Renewal, Error> {
        let Some((leaf, intermediates)) = chain.split_first() else {
            return Ok(Renewal::overdue(RenewalReason::BrokenChain));
        };
        if let Some(serial) = leaf.serial()
            && self.state().revocations > 0
            && self
                .0
                .store
                .certificate(serial)
                .await?
                .is_some_and(|record| record.revocation.is_some())
        {
            return Ok(Renewal::overdue(RenewalReason::Revoked));
        }
        let schedule = self.settings().schedule();
        Ok(self.state().authorities.renewal(leaf, intermediates, last, &schedule, Timestamp::now()))
    }
}

struct Keeper {
    ca: Ca,
    changes: watch::Receiver<Arc<State>>,
    session: Session,
    order: Order,
    held: Option<Issued>,
    /// The unexpired certificates of this stream, each with its end.
    sent: Vec<(Serial, Timestamp)>,
}

impl Keeper {
    async fn next(&mut self, current: Option<Serial>) -> Result<Issued, Error> {
        let Some(held) = self.held.clone() else {
            return match self.resume(current).await? {
                Some(resumed) => Ok(resumed),
                None => self.issue("issue").await,
            };
        };
        if !held.is_recorded {
            // It is replaced as soon as its successor can be recorded.
            let mut can_issue = self.ca.can_issue();
            let wait = held.certificate.renew_at.duration_since(Timestamp::now());
            let working = async { drop(can_issue.wait_for(|can| *can).await) };
            tokio::time::sleep(Duration::from_secs(1)).await;
            tokio::select! {
                _ = tokio::time::timeout(wait.try_into().unwrap_or_default(), working) => {}
                _ = self.changes.changed() => {}
            }
            return self.issue("renew").await;
        }
        let last = self.session.caller.name == Caller::ENDPOINT;
        loop {
            let state = self.changes.borrow_and_update().clone();
            let recheck_at = self.ca.recheck(&mut self.session).await?;
            let renewal = self.ca.renewal(&held.certificate.chain, last).await?;
            if renewal.at <= Timestamp::now() {
                self.prepare_for(renewal.reason)?;
                return self.issue("renew").await;
            }
            if state.bundle != held.state.bundle {
                return Ok(Issued { state, ..held });
            }
            let wake_at = recheck_at.map_or(renewal.at, |at| at.min(renewal.at));
            let wait = Duration::try_from(wake_at.duration_since(Timestamp::now()));
            // Either ends the wait, and the next round finds out which it was.
            let _ = tokio::time::timeout(wait.unwrap_or_default(), self.changes.changed()).await;
        }
    }

    /// The certificate that a returning caller holds, if it fits the order and is not due.
    async fn resume(&mut self, current: Option<Serial>) -> Result<Option<Issued>, Error> {
        let (Some(serial), KeySource::Csr(csr)) = (current, &self.order.key) else {
            return Ok(None);
        };
        let key = csr.public_key().id();
        let grant = self.ca.grant(&self.session, &self.order, "issue").await?;
        let record = self.ca.0.store.certificate(serial).await?.filter(|record| {
            record.requester == self.session.caller.name
                && record.certificate.public_key().id() == key
        });
        let Some(record) = record else { return Ok(None) };
        let fits = grant.names().same_set(record.certificate.names())
            && grant.client_auth() == record.certificate.client_auth()
            && self.ca.asked_lifetime(&record).is_none_or(|asked| asked == grant.lifetime());
        let state = self.ca.state();
        let certificate = Described::new(record, &state.authorities);
        let renewal = self.ca.assess(&certificate.chain).await?;
        if renewal.at <= Timestamp::now() {
            return self.prepare_for(renewal.reason).map(|()| None);
        }
        // A store that is behind the cluster must not hand out its bundle as news.
        self.ca.unhalted()?;
        Ok(fits.then_some(Issued {
            certificate,
            key: None,
            state,
            warnings: Vec::new(),
            is_recorded: true,
        }))
    }

    fn prepare_for(&mut self, reason: RenewalReason) -> Result<(), Error> {
        if reason == RenewalReason::Revoked && matches!(self.order.key, KeySource::Csr(_)) {
            return Err(Error::RekeyRequired);
        }
        self.order.reason = reason.to_string();
        Ok(())
    }

    async fn issue(&self, action: &str) -> Result<Issued, Error> {
        match self.ca.fulfil(&self.session, &self.order, action).await {
            Err(Error::KeyRevoked) => Err(Error::RekeyRequired),
            outcome => outcome,
        }
    }

    fn hold(&mut self, issued: Issued) {
        let (watched, now) = (&self.ca.0.watched, Timestamp::now());
        let Record { serial, certificate, .. } = &issued.certificate.record;
        watched.add(*serial);
        for (outdated, _) in self.sent.extract_if(.., |(sent, end)| sent == serial || *end < now) {
            watched.remove(outdated);
        }
        self.sent.push((*serial, certificate.not_after()));
        self.held = Some(issued);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.sent.iter().for_each(|(serial, _)| self.ca.0.watched.remove(*serial));
    }
}

/// The certificates that open streams were sent, each with its number of streams.
#[derive(Default)]
pub(super) struct Watched {
    streams: Mutex<HashMap<Serial, usize>>,
    changed: Notify,
}

impl Watched {
    fn serials(&self) -> HashSet<Serial> {
        lock(&self.streams).keys().copied().collect()
    }

    fn add(&self, serial: Serial) {
        *lock(&self.streams).entry(serial).or_default() += 1;
        self.changed.notify_one();
    }

    fn remove(&self, serial: Serial) {
        self.changed.notify_one();
        let mut streams = lock(&self.streams);
        if let Some(count @ 2..) = streams.remove(&serial) {
            streams.insert(serial, count - 1);
        }
    }
}
