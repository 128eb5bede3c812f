//! The whole store out of PostgreSQL or into it, each in one transaction.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use sqlx::{postgres::PgConnectOptions, query};

use super::{
    Postgres,
    link::{self, Link},
    migrations, rows, writer,
};
use crate::{
    pki::KeyId,
    store::{
        Result, StoreError,
        backend::{BATCH, Backend, Entries, Snapshot, Staging},
        format,
        group::Writes,
    },
};

pub async fn snapshot(link: Link) -> Result<Snapshot> {
    let mut link = link.patient().await?;
    link.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let control = query(
        "SELECT *, (SELECT count(*) FROM ca_certificates) + (SELECT count(*) FROM ca_events) AS total
         FROM ca_control",
    );
    let row = link.fetch_one(control).await?;
    let entries = stream::try_unfold((link, Cursor::default()), |(mut link, mut cursor)| async {
        let entries = cursor.advance(&mut link).await?;
        Ok((entries.len() > 0).then_some((entries, (link, cursor))))
    });
    let (control, total) = (rows::control(&row)?, rows::count(&row, "total")?);
    Ok(Snapshot { control, total, entries: entries.boxed() })
}

/// The last key read from each table.
#[derive(Default)]
struct Cursor {
    record: Vec<u8>,
    blocked_key: Vec<u8>,
    event: Vec<u8>,
}

impl Cursor {
    async fn advance(&mut self, link: &mut Link) -> Result<Entries> {
        let mut entries = Entries::default();
        let next = |sql: &'static str, after: &[u8]| query(sql).bind(after).bind(BATCH as i64);
        let records = "SELECT * FROM ca_certificates WHERE serial > $1 ORDER BY serial LIMIT $2";
        for row in link.fetch(next(records, &self.record)).await? {
            self.record = entries.records.push_mut(rows::record(&row)?).serial.0.into();
        }
        let blocked_keys = "SELECT * FROM ca_blocked_keys WHERE key > $1 ORDER BY key LIMIT $2";
        for row in link.fetch(next(blocked_keys, &self.blocked_key)).await? {
            let key = entries.blocked_keys.push_mut(KeyId(rows::array(&row, "key")?));
            self.blocked_key = key.0.into();
        }
        let events = "SELECT * FROM ca_events WHERE key > $1 ORDER BY key LIMIT $2";
        for row in link.fetch(next(events, &self.event)).await? {
            let (key, _) = entries.events.push_mut(rows::event(&row)?);
            self.event = key.0.into();
        }
        Ok(entries)
    }
}

/// A restore in progress. The tables are made in its transaction too, so a failure leaves none.
pub struct PostgresStaging {
    link: Link,
    options: PgConnectOptions,
}

impl PostgresStaging {
    pub async fn begin(options: PgConnectOptions) -> Result<Self> {
        let pool = link::pool(options.clone());
        let mut link = Link::first(&pool).await?.patient().await?;
        // Held past the commit, until `publish`: replicas that see the CA still wait to open it.
        link.fetch(query("SELECT pg_advisory_lock($1)").bind(migrations::OPENING_LOCK)).await?;
        link.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        migrations::run(&mut link, migrations::STEPS).await?;
        link.run("LOCK ca_control IN EXCLUSIVE MODE").await?;
        if super::is_founded(&mut link).await? {
            return Err(StoreError::Occupied(link::describe(&options)));
        }
        Ok(Self { link, options })
    }
}

#[async_trait]
impl Staging for PostgresStaging {
    async fn add(&mut self, entries: Entries) -> Result<()> {
        writer::apply(&mut self.link, Writes { entries, ..Writes::default() }).await.map(drop)
    }

    async fn open(&mut self, control: format::Control) -> Result<Arc<dyn Backend>> {
        writer::apply(&mut self.link, control.into()).await?;
        self.link.commit().await?;
        Ok(Arc::new(Postgres::new(link::pool(self.options.clone()))?))
    }

    async fn publish(mut self: Box<Self>) -> Result<()> {
        self.link.close();
        Ok(())
    }
}
