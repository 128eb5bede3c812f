//! The statements for documents and nonces.

use std::collections::HashMap;

use super::{
    link::Link,
    query::{Query, query},
    rows,
};
use crate::store::{Document, Result};

/// "servdoc" in ASCII. A row that is not there yet cannot be locked, so writers take turns by this.
const WRITING_LOCK: i64 = 0x73_65_72_76_64_6f_63;

pub fn one(key: String) -> Query {
    query("SELECT * FROM ca_documents WHERE key = $1").bind(key)
}

pub fn heads(prefix: String, after: String, limit: i64) -> Query {
    let select = query(
        "SELECT key, revision, expires_at FROM ca_documents
         WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3",
    );
    select.bind(after).bind(prefix + "\x7f").bind(limit)
}

/// They stay as they are until the transaction ends.
pub async fn revisions(link: &mut Link, keys: Vec<String>) -> Result<HashMap<String, u64>> {
    if keys.is_empty() {
        return Ok(HashMap::new());
    }
    link.fetch(query("SELECT pg_advisory_xact_lock($1)").bind(WRITING_LOCK)).await?;
    let select = query("SELECT key, revision FROM ca_documents WHERE key = ANY ($1)").bind(keys);
    let found = link.fetch(select).await?;
    found.iter().map(|row| Ok((row.try_get("key")?, rows::count(row, "revision")?))).collect()
}

pub async fn write(link: &mut Link, deleted: Vec<String>, put: Vec<Document>) -> Result<()> {
    if deleted.is_empty() && put.is_empty() {
        return Ok(());
    }
    let heads = || put.iter().map(|document| &document.head);
    let upsert = query(
        "WITH deleted AS (DELETE FROM ca_documents WHERE key = ANY ($1) AND key <> ALL ($2))
         INSERT INTO ca_documents
         SELECT * FROM unnest($2::text[], $3::bigint[], $4::bigint[], $5::bytea[])
         ON CONFLICT (key) DO UPDATE
         SET revision = excluded.revision, expires_at = excluded.expires_at, value = excluded.value",
    )
    .bind(deleted)
    .bind(Vec::from_iter(heads().map(|head| head.key.as_str())))
    .bind(Vec::from_iter(heads().map(|head| head.revision.cast_signed())))
    .bind(Vec::from_iter(heads().map(|head| head.expires_at.as_second())))
    .bind(Vec::from_iter(put.iter().map(|document| document.value.as_bytes())));
    link.fetch(upsert).await.map(drop)
}

pub fn put_nonce(slot: u16, nonce: [u8; 18]) -> Query {
    query("INSERT INTO ca_nonces VALUES ($1, $2) ON CONFLICT (slot) DO UPDATE SET nonce = $2")
        .bind(i32::from(slot))
        .bind(nonce)
}

pub fn take_nonce(slot: u16, nonce: [u8; 18]) -> Query {
    query("DELETE FROM ca_nonces WHERE slot = $1 AND nonce = $2 RETURNING true")
        .bind(i32::from(slot))
        .bind(nonce)
}
