//! What a Service's Secret holds, and whose it is.

use serde_json::{Value, json};

use super::request::{Format, Request, set_openshift};
use crate::cluster::api::encode;
use crate::cluster::api::{Meta, annotate, text};
use crate::cluster::reconcile::Stamp;
use crate::cluster::targets::credential::{
    CA, CERTIFICATE, COMBINED, Credential, KEY, KEYSTORE, TRUSTSTORE, data,
};
use crate::pki::{Bundle, CryptoError, chain_pem, keystore_pkcs12, sha256};

const ADOPT_BY: &str = "service-ca.dev/adopt-by";
const OPTIONS: &str = "service-ca.dev/issued-with";
/// A key store is salted anew each time, so only a checksum can tell that it still goes with the certificate.
const KEYSTORE_HASH: &str = "service-ca.dev/keystore-hash";
const SERVICE_NAME: &str = "originating-service-name";

/// Which of a Secret's keys follow the bundle.
#[derive(Clone, Copy)]
pub struct Trust {
    pem: bool,
    pkcs12: bool,
}

impl Trust {
    /// A `ca.crt` that came with an adopted Secret is kept current too.
    pub fn of(request: &Request, secret: &Value) -> Self {
        let brought = secret["data"].get(CA).is_some() && !was_asked_for(secret, Format::Ca);
        Self {
            pem: brought || request.formats.contains(&Format::Ca),
            pkcs12: request.formats.contains(&Format::Pkcs12),
        }
    }

    pub fn is_needed(self) -> bool {
        self.pem || self.pkcs12
    }

    /// The keys and their encoded values.
    pub fn data(self, bundle: &Bundle) -> Result<Vec<(&'static str, String)>, CryptoError> {
        let pem = self.pem.then(|| (CA, encode(bundle.pem().as_bytes())));
        let pkcs12 = self
            .pkcs12
            .then(|| bundle.to_pkcs12())
            .transpose()?
            .map(|store| (TRUSTSTORE, encode(&store)));
        Ok(pem.into_iter().chain(pkcs12).collect())
    }
}

pub fn blank(request: &Request) -> Value {
    let metadata = json!({"namespace": request.secret.namespace, "name": request.secret.name});
    json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata})
}

/// Fails unless the Secret is this Service's. The name decides, since a restore from a backup changes every UID.
pub fn check_owner(secret: &Value, service: &Meta) -> Result<(), String> {
    let meta = Meta::of(secret);
    let owned = || owners(secret).iter().any(|owner| owner["uid"] == *service.uid);
    if !meta
        .annotation(ADOPT_BY)
        .or(meta.openshift(SERVICE_NAME))
        .map_or_else(owned, |name| name == service.name)
    {
        let advice = format!(
            "delete it, choose another name, or annotate it with {ADOPT_BY}={}",
            service.name
        );
        return Err(format!("the Secret {} belongs to someone else; {advice}", meta.name));
    }
    match text(secret, "/type") {
        "kubernetes.io/tls" | "Opaque" => Ok(()),
        _ => {
            Err(format!("the Secret {} is not of the type kubernetes.io/tls or Opaque", meta.name))
        }
    }
}

/// The Service that a Secret belongs to, or is about to.
pub fn claimant(secret: &Value) -> Option<String> {
    let meta = Meta::of(secret);
    let owner = || {
        owners(secret).iter().find(|it| it["kind"] == "Service" && it["apiVersion"] == "v1")?
            ["name"]
            .as_str()
    };
    meta.annotation(ADOPT_BY).or(meta.openshift(SERVICE_NAME)).or_else(owner).map(Into::into)
}

pub fn options(secret: &Value) -> &str {
    secret["metadata"]["annotations"][OPTIONS].as_str().unwrap_or_default()
}

/// The Secret as it should be, with all that others put on it.
pub fn render(
    found: &Value,
    service: &Meta,
    request: &Request,
    credential: &Credential,
    bundle: &Bundle,
    stamp: &Stamp,
) -> Result<Value, CryptoError> {
    let mut secret = found.clone();
    let mut set = |key: &str, value: Option<String>| {
        json_patch::merge(&mut secret, &json!({"data": {key: value}}))
    };
    for format in Format::ALL
        .into_iter()
        .filter(|format| was_asked_for(found, *format) && !request.formats.contains(format))
    {
        keys_of(format).iter().for_each(|key| set(key, None));
    }
    let chain = chain_pem(&credential.chain);
    // One that is still good stays byte for byte, however it was encoded.
    if !Credential::read(found).is_ok_and(|held| held.chain == credential.chain) {
        set(CERTIFICATE, Some(encode(chain.as_bytes())));
        set(KEY, Some(encode(credential.key.to_pem().as_bytes())));
    }
    if request.formats.contains(&Format::Combined) {
        set(
            COMBINED,
            Some(encode(&[credential.key.to_pem().as_bytes(), chain.as_bytes()].concat())),
        );
    }
    let mut keystore_hash = None;
    if request.formats.contains(&Format::Pkcs12) {
        let hash = |store: &[u8]| hex::encode(sha256(&[chain.as_bytes(), store].concat()));
        let mut store = data(found, KEYSTORE);
        if found["metadata"]["annotations"][KEYSTORE_HASH] != hash(&store) {
            store = keystore_pkcs12(&credential.key, &credential.chain)?;
        }
        set(KEYSTORE, Some(encode(&store)));
        keystore_hash = Some(hash(&store));
    }
    let trust = Trust::of(request, found);
    for (key, value) in trust.data(bundle)? {
        set(key, Some(value));
    }

    if trust.is_needed() {
        stamp.write(&mut secret)
    } else {
        Stamp::erase(&mut secret)
    }
    annotate(&mut secret, KEYSTORE_HASH, keystore_hash.as_deref());
    annotate(
        &mut secret,
        OPTIONS,
        Some(request.options()).filter(|options| !options.is_empty()).as_deref(),
    );
    set_openshift(&mut secret, service, SERVICE_NAME, Some(&service.name));
    set_openshift(&mut secret, service, "originating-service-uid", Some(&service.uid));
    set_openshift(&mut secret, service, "expiry", Some(&credential.leaf.not_after().to_string()));
    secret["metadata"]["ownerReferences"] = owners_with(found, service).into();
    Ok(secret)
}

/// The Service takes the place of the one that the Secret came from, and of its own earlier self.
fn owners_with(secret: &Value, service: &Meta) -> Vec<Value> {
    let meta = Meta::of(secret);
    let replaced = |owner: &Value| {
        let name = owner["name"].as_str();
        owner["kind"] == "Service"
            && owner["apiVersion"] == "v1"
            && (name == Some(&service.name) || name == meta.openshift(SERVICE_NAME))
    };
    let is_ours = |owner: &Value| owner["uid"] == *service.uid;
    let mut owners: Vec<Value> =
        owners(secret).iter().filter(|owner| is_ours(owner) || !replaced(owner)).cloned().collect();
    if !owners.iter().any(is_ours) {
        owners.push(json!({"apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.uid}));
    }
    owners
}

fn owners(secret: &Value) -> &[Value] {
    secret["metadata"]["ownerReferences"].as_array().map_or(&[], Vec::as_slice)
}

fn was_asked_for(secret: &Value, format: Format) -> bool {
    options(secret).split(',').any(|option| option == format.name())
}

fn keys_of(format: Format) -> &'static [&'static str] {
    match format {
        Format::Ca => &[CA],
        Format::Pkcs12 => &[KEYSTORE, TRUSTSTORE],
        Format::Combined => &[COMBINED],
    }
}
