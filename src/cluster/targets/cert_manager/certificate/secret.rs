//! A Certificate's Secret, with the keys and annotations that cert-manager gives it.

use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::{marks, spec::Spec};
use crate::{
    cluster::{
        api::{Key, Meta, Resource, annotate, encode, text},
        reconcile::{Failure, Target},
        targets::{
            cert_manager::{api::CERTIFICATE as RESOURCE, issuer::IssuerRef},
            credential::{
                CA, CERTIFICATE, COMBINED, Credential, KEY, KEYSTORE, TRUSTSTORE, certificates,
                data,
            },
            serving::claimant,
        },
    },
    pki::{
        self, Certificate, Content, CryptoError, NameKind, PrivateKey, Protection, chain_pem,
        encode_pem, sha256,
    },
};

const DER_KEY: &str = "key.der";
const TEMPLATE_KEYS: &str = "service-ca.dev/template-keys";
/// A key store is salted anew each time, so only a checksum can tell that it is current.
const KEYSTORE_HASH: &str = "service-ca.dev/keystore-hash";

/// What a Secret should hold.
pub struct Contents {
    pub credential: Credential,
    pub roots: Vec<Certificate>,
    pub crosses: Vec<Certificate>,
}

pub fn blank(key: &Key) -> Value {
    let metadata = json!({"namespace": key.namespace, "name": key.name});
    json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata})
}

pub async fn check_owner(target: &mut Target, secret: &Value) -> Result<(), Failure> {
    let meta = Meta::of(secret);
    let taken = |by: String| {
        Failure::refused(
            "IncorrectCertificate",
            format!("the Secret {} {by}: choose another secretName", meta.name),
        )
    };
    if let Some(service) = claimant(secret) {
        return Err(taken(format!("belongs to the Service {}", pki::quote(&service))));
    }
    if !matches!(text(secret, "/type"), "kubernetes.io/tls" | "Opaque") {
        return Err(taken("is not of the type kubernetes.io/tls or Opaque".into()));
    }
    let other = meta
        .annotation(marks::CERTIFICATE_NAME)
        .filter(|it| !it.is_empty() && *it != target.key.name);
    let Some(other) = other else { return Ok(()) };
    match target.get(RESOURCE, &Key::new(&meta.namespace, other)).await? {
        Some(found) if found["spec"]["secretName"] == *meta.name => {
            Err(taken(format!("belongs to the Certificate {other}")))
        }
        _ => Ok(()),
    }
}

/// The issuer that the Secret says it is from.
pub fn issuer_of(secret: &Meta) -> IssuerRef {
    let [name, kind, group] = ["name", "kind", "group"].map(|part| {
        secret.annotation(&format!("cert-manager.io/issuer-{part}")).unwrap_or_default().into()
    });
    IssuerRef { name, kind, group }
}

pub async fn password(target: &mut Target, spec: &Spec) -> Result<Zeroizing<String>, Failure> {
    let Some(store) = &spec.pkcs12 else { return Ok(Zeroizing::default()) };
    let (place, fault) = (&store.password_secret_ref, |it| Failure::refused("InvalidSpec", it));
    match (&store.password, place.name.is_empty()) {
        (Some(password), true) => Ok(password.clone().into()),
        (None, false) => {
            let found = target
                .get(Resource::SECRET, &Key::new(&spec.secret.namespace, &place.name))
                .await?;
            let bytes = found.map(|secret| data(&secret, &place.key)).filter(|it| !it.is_empty());
            let absent = format!(
                "keystores.pkcs12: the Secret {} is missing, or has nothing under {}",
                place.name,
                pki::quote(&place.key)
            );
            bytes.and_then(|it| String::from_utf8(it).ok()).map(Into::into).ok_or(fault(absent))
        }
        _ => Err(fault("keystores.pkcs12 needs either password or passwordSecretRef".into())),
    }
}

/// Writes the data. What is still right stays byte for byte, however it was encoded.
pub fn fill(
    secret: &mut Value,
    spec: &Spec,
    contents: &Contents,
    password: &str,
) -> Result<(), CryptoError> {
    let Contents { credential: Credential { chain, key, .. }, roots, crosses } = contents;
    let (found, mut is_changed) = (secret.clone(), false);
    for (name, list) in [(CERTIFICATE, chain), (CA, roots), (marks::CROSSES, crosses)] {
        if certificates(&found, name) != *list {
            set(
                secret,
                name,
                (!list.is_empty()).then(|| chain_pem(list)).as_deref().map(str::as_bytes),
            );
            is_changed = true;
        }
    }
    let (label, der) =
        if spec.is_pkcs8 { ("PRIVATE KEY", key.to_pkcs8()) } else { key.to_traditional()? };
    let mut pem = Zeroizing::new(data(&found, KEY));
    let is_same = PrivateKey::parse(&pem).is_ok_and(|held| held.public_key() == key.public_key());
    let is_adopted = marks::revision(&Meta::of(secret)).is_none();
    if !is_same || !(is_adopted || pem.starts_with(format!("-----BEGIN {label}-").as_bytes())) {
        (pem, is_changed) = (encode_pem(label, &der).into_bytes().into(), true);
        set(secret, KEY, Some(&pem));
    }
    let combined = Zeroizing::new([&pem[..], b"\n", &data(secret, CERTIFICATE)].concat());
    for (name, is_wanted, bytes) in
        [(DER_KEY, spec.has_der, &der), (COMBINED, spec.has_combined, &combined)]
    {
        if !(is_adopted && is_wanted && !is_changed && found["data"].get(name).is_some()) {
            set(secret, name, is_wanted.then_some(bytes));
        }
    }

    let Some(store) = &spec.pkcs12 else {
        [KEYSTORE, TRUSTSTORE].iter().for_each(|name| set(secret, name, None));
        annotate(secret, KEYSTORE_HASH, None);
        return Ok(());
    };
    // The key is in the hash so that nobody who can read annotations can guess the password.
    let hash = |secret: &Value| {
        let parts =
            [KEY, CERTIFICATE, CA, KEYSTORE, TRUSTSTORE].map(|name| sha256(&data(secret, name)));
        hex::encode(sha256(
            &[&parts.concat(), store.profile.as_bytes(), password.as_bytes()].concat(),
        ))
    };
    let is_current = match found["metadata"]["annotations"][KEYSTORE_HASH].as_str() {
        Some(noted) => noted == hash(secret),
        None => !is_changed && found["data"].get(KEYSTORE).is_some(),
    };
    if !is_current {
        let protection = Protection { password, is_legacy: store.profile != "Modern2023" };
        set(secret, KEYSTORE, Some(&protection.keystore("1", key, chain)?));
        set(secret, TRUSTSTORE, Some(&protection.trust_store(roots)?));
    }
    let hash = hash(secret);
    annotate(secret, KEYSTORE_HASH, Some(&hash));
    Ok(())
}

/// Notes what a new certificate is for, and where it is from.
pub fn describe(secret: &mut Value, issuer: &IssuerRef, leaf: &Certificate) {
    let content = Content::of(leaf).unwrap_or_default();
    let always = [
        ("issuer-name", vec![issuer.name.clone()]),
        ("issuer-kind", vec![issuer.normal()[1].into()]),
        ("issuer-group", vec![issuer.group.clone()]),
        ("alt-names", content.names(NameKind::Dns)),
        ("ip-sans", content.names(NameKind::Ip)),
        ("uri-sans", content.names(NameKind::Uri)),
        ("common-name", content.subject.common_names()),
    ];
    for (name, values) in always {
        annotate(secret, &format!("cert-manager.io/{name}"), Some(&values.join(",")));
    }
    let parts = [
        ("organizations", "O"),
        ("organizationalunits", "OU"),
        ("countries", "C"),
        ("provinces", "ST"),
        ("localities", "L"),
        ("streetaddresses", "STREET"),
        ("postalcodes", "postalCode"),
        ("serialnumber", "serialNumber"),
    ];
    let parts =
        parts.map(|(name, kind)| (format!("subject-{name}"), content.subject.values_of(kind)));
    for (name, values) in
        parts.into_iter().chain([("email-sans".into(), content.names(NameKind::Email))])
    {
        let row = (!values.is_empty()).then(|| csv_row(&values)).flatten();
        annotate(secret, &format!("cert-manager.io/{name}"), row.as_deref());
    }
}

/// Sets its owner's name and the template, and takes away what has left the template.
pub fn label(secret: &mut Value, certificate: &str, spec: &Spec) {
    let wanted = json!({"labels": spec.template.labels, "annotations": spec.template.annotations});
    let noted =
        secret["metadata"]["annotations"][TEMPLATE_KEYS].as_str().unwrap_or_default().to_owned();
    for (part, name) in noted.split(',').filter_map(|entry| entry.split_once(':')) {
        if wanted.get(part).is_some_and(|part| part.get(name).is_none()) {
            json_patch::merge(&mut secret["metadata"], &json!({part: {name: null}}));
        }
    }
    json_patch::merge(&mut secret["metadata"], &wanted);
    let labels = spec.template.labels.keys().map(|name| format!("labels:{name}"));
    let keys: Vec<_> = labels
        .chain(spec.template.annotations.keys().map(|it| format!("annotations:{it}")))
        .collect();
    annotate(secret, TEMPLATE_KEYS, (!keys.is_empty()).then(|| keys.join(",")).as_deref());
    annotate(secret, marks::CERTIFICATE_NAME, Some(certificate));
    secret["metadata"]["labels"]["controller.cert-manager.io/fao"] = "true".into();
}

fn set(secret: &mut Value, name: &str, bytes: Option<&[u8]>) {
    json_patch::merge(secret, &json!({"data": {name: bytes.map(encode)}}));
}

fn csv_row(values: &[String]) -> Option<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(values).ok()?;
    Some(String::from_utf8(writer.into_inner().ok()?).ok()?.trim_end().into())
}
