//! Finding certificates.

use std::{fmt, ops::Range};

use futures::{
    StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use jiff::Timestamp;

use super::{Ca, Error, Session};
use crate::{
    pki::{Certificate, Serial},
    policy::{Caller, Role},
    rotation::{Authorities, Authority, Need},
    store::{CertificateQuery, Expiry, Page, Record, Store},
};

/// A record with what follows from today's authorities.
#[derive(Clone)]
pub struct Described {
    pub record: Record,
    /// Leaf first.
    pub chain: Vec<Certificate>,
    pub renew_at: Timestamp,
    /// Whether its authority has left the bundle.
    pub untrusted: bool,
}

impl Described {
    pub(super) fn new(record: Record, authorities: &Authorities) -> Self {
        let leaf = &record.certificate;
        let issuer = authorities.find(record.authority);
        let (chain, renew_at) = match issuer {
            Some(issuer) => {
                (authorities.chain(issuer, leaf, Timestamp::now()), issuer.renew_at(leaf))
            }
            // Signed by a root that this replica is about to learn of.
            None => (vec![leaf.clone()], leaf.not_after()),
        };
        Self { record, chain, renew_at, untrusted: issuer.is_some_and(Authority::has_ended) }
    }
}

/// The most urgent of many certificates, and how many there are.
#[derive(Clone, Default)]
pub struct Sample {
    pub certificates: Vec<Described>,
    pub count: u64,
}

impl Sample {
    const SHOWN: usize = 100;
    /// Each takes a lookup, and an operator is waiting.
    pub(super) const COUNTED: usize = 10_000;

    pub(super) async fn of(
        records: BoxStream<'_, Result<Record, Error>>,
        authorities: &Authorities,
    ) -> Result<Self, Error> {
        let (mut sample, mut records) = (Self::default(), records.take(Self::COUNTED));
        while let Some(record) = records.try_next().await? {
            sample.add(Described::new(record, authorities));
        }
        Ok(sample)
    }

    /// Counts one more. The untrusted are kept first, and then those that expire soonest.
    pub(super) fn add(&mut self, new: Described) {
        let urgency = |it: &Described| (!it.untrusted, it.record.certificate.not_after());
        let place = self.certificates.partition_point(|kept| urgency(kept) <= urgency(&new));
        self.certificates.insert(place, new);
        self.certificates.truncate(Self::SHOWN);
        self.count += 1;
    }
}

/// The count and the first few, for a message.
impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let named = self.certificates.iter().take(5).map(|Described { record, .. }| {
            let name = record.certificate.names().first();
            format!("{} ({})", record.serial, name.map(ToString::to_string).unwrap_or_default())
        });
        write!(out, "({} in all): {}", self.count, named.collect::<Vec<_>>().join(", "))
    }
}

impl Ca {
    pub async fn certificate(&self, session: &Session, serial: Serial) -> Result<Described, Error> {
        let record = self.visible_record(session, serial).await?;
        if self.state().authorities.find(record.authority).is_none() {
            self.refresh().await?;
        }
        Ok(Described::new(record, &self.state().authorities))
    }

    pub async fn certificates(
        &self,
        session: &Session,
        mut query: CertificateQuery,
    ) -> Result<Page<Described>, Error> {
        self.still_valid(session).await?;
        let caller = &session.caller;
        if caller.role == Role::Requester
            && !caller.sees(query.requester.get_or_insert_with(|| caller.name.clone()))
        {
            return Ok(Page { items: Vec::new(), next: None });
        }
        query.limit = page_size(query.limit);
        let Page { items, next } = self.0.store.certificates(&query).await?;
        let state = self.state();
        let items = items.into_iter().map(|record| Described::new(record, &state.authorities));
        Ok(Page { items: items.collect(), next })
    }

    /// Another requester's certificate looks like one that does not exist.
    async fn visible_record(&self, session: &Session, serial: Serial) -> Result<Record, Error> {
        self.still_valid(session).await?;
        let record = self.0.store.certificate(serial).await?;
        record.filter(|record| session.caller.sees(&record.requester)).ok_or_else(|| {
            Error::NotFound(format!("there is no certificate {serial} for this caller"))
        })
    }

    pub(super) async fn controlled_record(
        &self,
        session: &Session,
        serial: Serial,
    ) -> Result<Record, Error> {
        let record = self.visible_record(session, serial).await?;
        if !session.caller.controls(&record.requester) {
            return Err(Error::Denied("only its requester or an admin may do that".into()));
        }
        Ok(record)
    }

    /// The unexpired records that someone may be serving. Our endpoint's do not count: it takes a
    /// new certificate at every start, and whenever its root goes.
    pub(super) fn live(&self, needs: Vec<Need>) -> BoxStream<'_, Result<Record, Error>> {
        let store = &self.0.store;
        let in_use =
            |record: &Record| record.revocation.is_none() && record.requester != Caller::ENDPOINT;
        expiring(store, needs, Timestamp::now()..Timestamp::MAX)
            .and_then(move |entry| async move { Ok(store.certificate(entry.serial).await?) })
            .try_filter_map(move |record| future::ok(record.filter(in_use)))
            .boxed()
    }
}

/// The index entries of the leaves that expire within `range`, soonest first within each need.
pub(super) fn expiring(
    store: &Store,
    needs: Vec<Need>,
    Range { start, end }: Range<Timestamp>,
) -> BoxStream<'_, Result<Expiry, Error>> {
    const PAGE: usize = 1000;
    let entries = move |need: Need| {
        let page = move |after: Option<Expiry>| async move {
            let page = store.expiring(need.authority, start..end, after.as_ref(), PAGE).await?;
            let last = page.last().cloned();
            let needy =
                page.into_iter().filter(move |entry| entry.generation < need.before_generation);
            Ok::<_, Error>(last.map(|last| (stream::iter(needy.map(Ok)), Some(last))))
        };
        stream::try_unfold(None, page).try_flatten()
    };
    stream::iter(needs).flat_map(entries).boxed()
}

/// Every page of a query, newest first.
pub(super) fn matching(
    store: &Store,
    query: CertificateQuery,
) -> BoxStream<'_, Result<Record, Error>> {
    let page = move |query: Option<CertificateQuery>| async move {
        let Some(query) = query else { return Ok::<_, Error>(None) };
        let Page { items, next } = store.certificates(&query).await?;
        let next = next.map(|token| CertificateQuery { page_token: Some(token), ..query });
        Ok(Some((stream::iter(items.into_iter().map(Ok)), next)))
    };
    stream::try_unfold(Some(CertificateQuery { limit: 500, ..query }), page).try_flatten().boxed()
}

pub(super) fn page_size(asked: usize) -> usize {
    if asked == 0 { 100 } else { asked.min(500) }
}
