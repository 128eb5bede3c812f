//! A successor that waits, in a Secret beside the Certificate, until its root is trusted everywhere.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    cluster::{
        api::{Key, Meta, Resource, annotate, encode},
        reconcile::{Failure, Target},
        targets::{
            cert_manager::api::CERTIFICATE as RESOURCE,
            credential::{CERTIFICATE, Credential, KEY},
        },
    },
    pki::{Certificate, chain_pem},
    rotation::Handover,
};

const REPLACES: &str = "service-ca.dev/replaces";
const CONFIRMED_AT: &str = "service-ca.dev/confirmed-at";
const PREPARED_AT: &str = "service-ca.dev/prepared-at";

pub struct Pending {
    secret: Value,
    meta: Meta,
}

impl Pending {
    /// The UID keeps it apart from any Secret that a chart names.
    pub fn key(certificate: &Meta) -> Key {
        let name: String = certificate.name.chars().take(200).collect();
        let uid: String = certificate.uid.chars().take(8).collect();
        Key::new(&certificate.namespace, format!("{}-next-{uid}", name.trim_end_matches('.')))
    }

    pub async fn find(target: &mut Target) -> Result<Option<Self>, Failure> {
        let found = target.get(Resource::SECRET, &Self::key(&target.meta)).await?;
        Ok(found.map(|secret| Self { meta: Meta::of(&secret), secret }))
    }

    pub async fn create(
        target: &mut Target,
        next: &Credential,
        old: &Certificate,
    ) -> Result<(), Failure> {
        let (meta, key) = (target.meta.clone(), Self::key(&target.meta));
        let owner = meta.as_owner(RESOURCE);
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "namespace": key.namespace,
                "name": key.name,
                // With this label cert-manager clears it away, should it take over.
                "labels": {"cert-manager.io/next-private-key": "true"},
                "annotations": {REPLACES: old.serial_hex(), PREPARED_AT: Timestamp::now().to_string()},
                "ownerReferences": [owner],
            },
            "data": {
                CERTIFICATE: encode(chain_pem(&next.chain).as_bytes()),
                KEY: encode(next.key.to_pem().as_bytes()),
            },
        });
        target.create(Resource::SECRET, &secret).await
    }

    /// What it holds, if that was made to follow `old`.
    pub fn successor_of(&self, old: &Certificate) -> Option<Credential> {
        let follows = self.meta.annotation(REPLACES) == Some(&old.serial_hex());
        follows.then(|| Credential::read(&self.secret).ok())?
    }

    /// Its waits take at most half of the time that `end` left when they began.
    pub fn handover(&self, end: Timestamp, longest: Option<SignedDuration>) -> Handover {
        let read = |name| self.meta.annotation(name)?.parse::<Timestamp>().ok();
        // Anyone who can write Secrets here can write these, so none may lie far off.
        let sane = |at: Timestamp| at.clamp(Timestamp::UNIX_EPOCH, Timestamp::now());
        let prepared_at = sane(read(PREPARED_AT).unwrap_or(Timestamp::UNIX_EPOCH));
        let half = end.duration_since(prepared_at) / 2;
        let deadline = prepared_at + longest.map_or(half, |longest| half.min(longest));
        Handover { prepared_at, confirmed_at: read(CONFIRMED_AT).map(sane), deadline }
    }

    pub async fn confirm(&self, target: &mut Target, now: Timestamp) -> Result<(), Failure> {
        let mut wanted = self.secret.clone();
        annotate(&mut wanted, CONFIRMED_AT, Some(&now.to_string()));
        target.update(Resource::SECRET, &self.secret, &wanted).await.map(drop)
    }

    pub async fn delete(self, target: &mut Target) -> Result<(), Failure> {
        target.delete(Resource::SECRET, &self.secret).await
    }
}
