//! Makes a Certificate for each TLS entry of an Ingress that names an issuer.

use std::{collections::BTreeSet, net::IpAddr};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    api::{CERTIFICATE, CLUSTER_ISSUER, INGRESS, ISSUER},
    certificate::spec::DEFAULT_USAGES,
};
use crate::cluster::{
    api::{Key, Meta, Resource, text},
    reconcile::{Failure, Kind, Outcome, Target},
};

pub struct Ingresses;

#[derive(Clone, Copy)]
enum Form {
    Text,
    Number,
    List,
    Json,
}

/// The annotations under `cert-manager.io/`, and the field of the spec that each one sets.
const OPTIONS: [(&str, &str, Form); 25] = [
    ("alt-names", "dnsNames", Form::List),
    ("common-name", "commonName", Form::Text),
    ("duration", "duration", Form::Text),
    ("email-sans", "emailAddresses", Form::List),
    ("ip-sans", "ipAddresses", Form::List),
    ("issuer-group", "issuerRef.group", Form::Text),
    ("issuer-kind", "issuerRef.kind", Form::Text),
    ("private-key-algorithm", "privateKey.algorithm", Form::Text),
    ("private-key-encoding", "privateKey.encoding", Form::Text),
    ("private-key-rotation-policy", "privateKey.rotationPolicy", Form::Text),
    ("private-key-size", "privateKey.size", Form::Number),
    ("renew-before", "renewBefore", Form::Text),
    ("renew-before-percentage", "renewBeforePercentage", Form::Number),
    ("revision-history-limit", "revisionHistoryLimit", Form::Number),
    ("secret-template", "secretTemplate", Form::Json),
    ("subject-countries", "subject.countries", Form::List),
    ("subject-localities", "subject.localities", Form::List),
    ("subject-organizationalunits", "subject.organizationalUnits", Form::List),
    ("subject-organizations", "subject.organizations", Form::List),
    ("subject-postalcodes", "subject.postalCodes", Form::List),
    ("subject-provinces", "subject.provinces", Form::List),
    ("subject-serialnumber", "subject.serialNumber", Form::Text),
    ("subject-streetaddresses", "subject.streetAddresses", Form::List),
    ("uri-sans", "uris", Form::List),
    ("usages", "usages", Form::List),
];

#[async_trait]
impl Kind for Ingresses {
    fn resource(&self) -> Resource {
        INGRESS
    }

    fn reads(&self) -> &'static [Resource] {
        &[CERTIFICATE]
    }

    fn carries_bundle(&self) -> bool {
        false
    }

    fn selects(&self, meta: &Meta) -> bool {
        let names_issuer = option(meta, "issuer").or(option(meta, "cluster-issuer")).is_some();
        names_issuer && meta.deletion_timestamp.is_none()
    }

    async fn reconcile(&self, target: &mut Target) -> Result<Outcome, Failure> {
        let Some(ingress) = target.object().await?.filter(|_| self.selects(&target.meta)) else {
            return Ok(Outcome::Current);
        };
        let meta = target.meta.clone();
        let common = common_spec(&meta).map_err(|cause| Failure::refused("BadConfig", cause))?;
        let (mut faults, mut seen) = (Vec::new(), BTreeSet::new());
        for (index, entry) in entries(&ingress).enumerate() {
            let name = text(entry, "/secretName");
            let hosts = entry["hosts"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if name.is_empty() || hosts.clone().next().is_none() || !seen.insert(name) {
                faults.push(format!("tls[{index}] needs hosts, and a secretName of its own"));
                continue;
            }
            let key = Key::new(&meta.namespace, name);
            let found = target.get(CERTIFICATE, &key).await?;
            if found.as_ref().is_some_and(|it| owning_ingress(it) != Some(&meta.name)) {
                faults.push(format!("the Certificate {name} does not belong to this Ingress"));
                continue;
            }
            let wanted = certificate(found.as_ref(), &meta, name, &common, hosts);
            match &found {
                Some(found) => target.update(CERTIFICATE, found, &wanted).await.map(drop)?,
                None => target.create(CERTIFICATE, &wanted).await?,
            }
        }
        match faults.is_empty() {
            true => Ok(Outcome::Current),
            false => Err(Failure::refused("BadConfig", faults.join(". "))),
        }
    }
}

/// Whether a Certificate was made for a TLS entry that its Ingress no longer has.
pub async fn has_dropped(target: &mut Target, certificate: &Value) -> Result<bool, Failure> {
    let Some(name) = owning_ingress(certificate) else { return Ok(false) };
    let ingress = target.get(INGRESS, &Key::new(&target.key.namespace, name)).await?;
    let secret = &certificate["spec"]["secretName"];
    Ok(ingress.is_some_and(|it| entries(&it).all(|entry| entry["secretName"] != *secret)))
}

fn certificate<'a>(
    found: Option<&Value>,
    ingress: &Meta,
    name: &str,
    common: &Value,
    hosts: impl Iterator<Item = &'a str>,
) -> Value {
    let mut spec = common.clone();
    spec["secretName"] = name.into();
    let (addresses, names): (Vec<_>, _) = hosts.partition(|host| host.parse::<IpAddr>().is_ok());
    for (field, hosts) in [("dnsNames", names), ("ipAddresses", addresses)] {
        let more = common[field].as_array().into_iter().flatten().filter_map(Value::as_str);
        let all: Vec<_> =
            hosts.iter().copied().chain(more.filter(|it| !hosts.contains(it))).collect();
        json_patch::merge(&mut spec, &json!({field: (!all.is_empty()).then_some(all)}));
    }
    let mut certificate = found.cloned().unwrap_or_else(|| {
        let owner = ingress.as_owner(INGRESS);
        let metadata = json!({"namespace": ingress.namespace, "name": name, "ownerReferences": [owner]});
        json!({"apiVersion": CERTIFICATE.api_version, "kind": CERTIFICATE.kind, "metadata": metadata})
    });
    // `kubectl apply --prune` would delete what bears its label and is not in the files.
    for (label, value) in ingress.labels.iter().filter(|(it, _)| !it.starts_with("applyset.")) {
        certificate["metadata"]["labels"][label] = value.as_str().into();
    }
    certificate["spec"] = spec;
    certificate
}

fn common_spec(meta: &Meta) -> Result<Value, String> {
    let issuer = match (option(meta, "issuer"), option(meta, "cluster-issuer")) {
        (Some(name), None) => json!({"name": name, "kind": ISSUER.kind}),
        (None, Some(name)) => json!({"name": name, "kind": CLUSTER_ISSUER.kind}),
        _ => {
            return Err(
                "give either cert-manager.io/issuer or cert-manager.io/cluster-issuer".into()
            );
        }
    };
    let mut spec = json!({"issuerRef": issuer, "usages": DEFAULT_USAGES});
    spec["issuerRef"]["group"] = super::issuer::GROUP.into();
    for (name, field, form) in OPTIONS {
        let Some(given) = option(meta, name) else { continue };
        let value = match form {
            Form::Text => Some(given.into()),
            Form::Number => given.parse::<u32>().ok().map(Into::into),
            Form::Json => serde_json::from_str(given).ok(),
            Form::List => {
                let mut reader = csv::ReaderBuilder::new();
                let mut reader =
                    reader.has_headers(false).trim(csv::Trim::All).from_reader(given.as_bytes());
                reader.records().next().and_then(Result::ok).map(|row| row.iter().collect())
            }
        };
        let value: Value = value.ok_or_else(|| format!("cert-manager.io/{name} cannot be read"))?;
        json_patch::merge(
            &mut spec,
            &field.rsplit('.').fold(value, |inner, key| json!({key: inner})),
        );
    }
    Ok(spec)
}

fn option<'a>(meta: &'a Meta, name: &str) -> Option<&'a str> {
    meta.annotation(&format!("cert-manager.io/{name}"))
}

fn entries(ingress: &Value) -> impl Iterator<Item = &Value> {
    ingress["spec"]["tls"].as_array().into_iter().flatten()
}

fn owning_ingress(certificate: &Value) -> Option<&str> {
    let owners = certificate["metadata"]["ownerReferences"].as_array()?;
    owners.iter().find(|it| it["kind"] == INGRESS.kind && it["controller"] == true)?["name"]
        .as_str()
}
