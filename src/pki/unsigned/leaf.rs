//! Leaves, which are written directly: a draft, and parsing the result, would cost a tenth of a call.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use x509_cert::{
    der::{
        DateTime, Encode as _,
        oid::{
            ObjectIdentifier,
            db::{rfc5280 as oids, rfc5912, rfc8410},
        },
    },
    time::Time,
};
use x509_parser::extensions::KeyUsage;
use yasna::{DERWriter, DERWriterSeq, Tag, tags::TAG_OID};

use super::Unsigned;
use crate::pki::{
    Certificate, Content, CryptoError, Identity, Instance, IssuerUrls, Name, der,
    fields::{Extensions, Fields, Purposes},
    public_key::KeyKind,
    template::key_identifier,
    usage::{CLIENT_AUTH, SERVER_AUTH},
};

// Bits of the key usage (RFC 5280, section 4.2.1.3).
const DIGITAL_SIGNATURE: u16 = 1;
const KEY_ENCIPHERMENT: u16 = 1 << 2;

impl Unsigned {
    pub fn leaf(
        issuer: &Certificate,
        identity: &Identity,
        urls: &IssuerUrls,
        instance: &Instance<'_>,
    ) -> Result<Self, CryptoError> {
        let is_rsa = matches!(instance.key.kind(), KeyKind::Rsa { .. });
        let flags = DIGITAL_SIGNATURE | if is_rsa { KEY_ENCIPHERMENT } else { 0 };
        let (server, client) = (identity.usages.include_server(), identity.usages.include_client());
        let (not_before, start) = time(instance.not_before)?;
        let (not_after, end) = time(instance.not_after)?;
        let fields = Box::new(Fields {
            serial: instance.serial.0.to_vec(),
            subject: identity.subject.der()?,
            issuer: issuer.subject_der().to_vec(),
            not_before,
            not_after,
            key: instance.key.clone(),
            extensions: Extensions {
                names: identity.names.to_vec(),
                uris: identity.uris.clone(),
                usage: Some(KeyUsage { flags }),
                purposes: Some(Purposes { server, client }),
                key_id: Some(instance.key.identifier()),
                issuer_key_id: Some(key_identifier(issuer)),
                ..Extensions::default()
            },
        });
        let algorithm = algorithm(issuer.public_key().kind())?;
        let pointers = Content::default().extensions(urls)?;
        let content = yasna::construct_der(|writer| {
            writer.write_sequence(|out| {
                out.next().write_tagged(Tag::context(0), |version| version.write_u8(2));
                out.next().write_bigint_bytes(&fields.serial, true);
                out.next().write_der(&algorithm);
                out.next().write_der(&fields.issuer);
                out.next().write_der(&der::sequence(&[&start, &end]));
                out.next().write_der(&fields.subject);
                out.next().write_der(fields.key.der());
                out.next().write_tagged(Tag::context(3), |list| {
                    list.write_sequence(|out| {
                        write_extensions(out, &fields.extensions, identity.subject.is_empty());
                        for pointer in &pointers {
                            out.next().write_sequence(|out| {
                                out.next()
                                    .write_oid(&Vec::from_iter(pointer.oid_components()).into());
                                out.next().write_bytes(pointer.content());
                            });
                        }
                    });
                });
            });
        });
        Ok(Self { content, algorithm, fields: Some(fields) })
    }
}

fn write_extensions(out: &mut DERWriterSeq, leaf: &Extensions, lacks_subject: bool) {
    if let Some(id) = &leaf.issuer_key_id {
        extension(out, oids::ID_CE_AUTHORITY_KEY_IDENTIFIER, false, |value| {
            value.write_sequence(|out| tagged(out, 0, id));
        });
    }
    if !leaf.names.is_empty() || !leaf.uris.is_empty() {
        extension(out, oids::ID_CE_SUBJECT_ALT_NAME, lacks_subject, |value| {
            value.write_sequence(|out| {
                leaf.names.iter().for_each(|name| match name {
                    Name::Dns(name) => tagged(out, 2, name.as_bytes()),
                    Name::Ip(IpAddr::V4(address)) => tagged(out, 7, &address.octets()),
                    Name::Ip(IpAddr::V6(address)) => tagged(out, 7, &address.octets()),
                });
                leaf.uris.iter().for_each(|uri| tagged(out, 6, uri.as_str().as_bytes()));
            });
        });
    }
    if let Some(KeyUsage { flags }) = leaf.usage {
        let (bits, length) = ((flags as u8).reverse_bits(), u16::BITS - flags.leading_zeros());
        extension(out, oids::ID_CE_KEY_USAGE, true, |value| {
            value.write_bitvec_bytes(&[bits], length as usize);
        });
    }
    if let Some(Purposes { server, client }) = leaf.purposes {
        let purposes = [server.then_some(SERVER_AUTH), client.then_some(CLIENT_AUTH)];
        extension(out, oids::ID_CE_EXT_KEY_USAGE, false, |value| {
            value.write_sequence(|out| purposes.into_iter().flatten().for_each(|it| oid(out, it)));
        });
    }
    if let Some(id) = &leaf.key_id {
        extension(out, oids::ID_CE_SUBJECT_KEY_IDENTIFIER, false, |value| value.write_bytes(id));
    }
    extension(out, oids::ID_CE_BASIC_CONSTRAINTS, true, |value| value.write_sequence(|_| ()));
}

fn extension(
    out: &mut DERWriterSeq,
    id: ObjectIdentifier,
    is_critical: bool,
    write_value: impl FnOnce(DERWriter),
) {
    out.next().write_sequence(|out| {
        oid(out, id);
        if is_critical {
            out.next().write_bool(true);
        }
        out.next().write_bytes(&yasna::construct_der(write_value));
    });
}

fn oid(out: &mut DERWriterSeq, id: ObjectIdentifier) {
    out.next().write_tagged_implicit(TAG_OID, |value| value.write_bytes(id.as_bytes()));
}

fn tagged(out: &mut DERWriterSeq, tag: u64, bytes: &[u8]) {
    out.next().write_tagged_implicit(Tag::context(tag), |value| value.write_bytes(bytes));
}

/// The one that such a key signs by.
fn algorithm(key: KeyKind) -> Result<Vec<u8>, CryptoError> {
    let id = match key {
        KeyKind::P256 => rfc5912::ECDSA_WITH_SHA_256,
        KeyKind::P384 => rfc5912::ECDSA_WITH_SHA_384,
        KeyKind::P521 => rfc5912::ECDSA_WITH_SHA_512,
        KeyKind::Ed25519 => rfc8410::ID_ED_25519,
        KeyKind::Rsa { .. } => rfc5912::SHA_256_WITH_RSA_ENCRYPTION,
        KeyKind::RsaPss | KeyKind::UnusualPoint | KeyKind::Other => return Err(CryptoError),
    };
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|out| {
            oid(out, id);
            if matches!(key, KeyKind::Rsa { .. }) {
                out.next().write_null();
            }
        });
    }))
}

/// The whole second that a certificate can hold, and its encoding.
fn time(instant: Timestamp) -> Result<(Timestamp, Vec<u8>), CryptoError> {
    let second = instant.as_second().max(0);
    let date = DateTime::from_unix_duration(Duration::from_secs(second.unsigned_abs()))?;
    Ok((Timestamp::from_second(second).map_err(|_| CryptoError)?, Time::from(date).to_der()?))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use proptest::{collection::btree_set, prelude::*, sample::select};
    use x509_cert::der::Decode as _;

    use super::*;
    use crate::pki::{KeyAlgorithm, Names, PrivateKey, Serial, TestCa, Usages};

    #[test]
    fn a_parser_finds_in_a_leaf_just_what_was_put_there() {
        let keys = [KeyAlgorithm::EcdsaP384, KeyAlgorithm::Ed25519, KeyAlgorithm::Rsa2048];
        let roots =
            keys.map(|it| TestCa::root(it, Timestamp::now(), SignedDuration::from_hours(1)));
        let keys = keys.map(|it| PrivateKey::generate(it).unwrap());
        let name = prop_oneof![
            r"(\*\.)?([a-z]{1,60}\.){1,3}test".prop_map(|it| it.parse::<Name>().unwrap()),
            any::<IpAddr>().prop_map(|it| Name::Ip(it.to_canonical())),
        ];
        let identity = (
            proptest::collection::vec(name, 0..5),
            btree_set("spiffe://shop/[a-z]{1,200}".prop_map(|it| it.parse().unwrap()), 0..3),
            select(&["", "CN=web", "CN=Zürich,O=a+O=b,C=CH"][..]),
            select(&[Usages::Server, Usages::Client, Usages::ServerAndClient][..]),
        );
        let time =
            (0..4_000_000_000_000_i64).prop_map(|it| Timestamp::from_millisecond(it).unwrap());
        let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
        proptest!(config, |(identity in identity, time in time, root in 0..3_usize, key in 0..3_usize)| {
            let (names, uris, subject, usages) = identity;
            let (names, uris) = (Names::possibly_none(names).unwrap(), Vec::from_iter(uris));
            let subject = if subject.is_empty() { Default::default() } else { subject.parse().unwrap() };
            let identity = Identity { names, uris, subject, usages };
            let (serial, key) = (Serial::generate(time).unwrap(), keys[key].public_key());
            let not_after = time + SignedDuration::from_hours(9999);
            let instance = Instance { serial, key, not_before: time, not_after };
            let urls = IssuerUrls { crls: vec!["http://ca.test/crl".into()], ..Default::default() };
            let TestCa { certificate: issuer, key } = &roots[root];
            let unsigned = Unsigned::leaf(issuer, &identity, &urls, &instance).unwrap();
            let known = format!("{:?}", unsigned.fields);
            let leaf = unsigned.sign_with(key).unwrap();

            prop_assert_eq!(format!("{:?}", Fields::parse(leaf.der()).ok()), known);
            prop_assert_eq!(Identity::of(&leaf), Some(identity));
            prop_assert!(leaf.is_signed_by(issuer));
            let strict = x509_cert::Certificate::from_der(leaf.der()).unwrap();
            prop_assert_eq!(strict.to_der().unwrap(), leaf.der());
        });
    }
}
