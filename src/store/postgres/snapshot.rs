//! Reads the whole store in one transaction.

use futures::{StreamExt, stream};

use super::{link::Link, query::query, rows};
use crate::{
    pki::KeyId,
    store::{
        Result,
        backend::{BATCH, Entries, Snapshot},
    },
};

pub async fn take(link: Link) -> Result<Snapshot> {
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
    document: String,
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
        let documents = query("SELECT * FROM ca_documents WHERE key > $1 ORDER BY key LIMIT $2");
        for row in link.fetch(documents.bind(&*self.document).bind(BATCH as i64)).await? {
            self.document.clone_from(&entries.documents.push_mut(rows::document(&row)?).head.key);
        }
        Ok(entries)
    }
}
