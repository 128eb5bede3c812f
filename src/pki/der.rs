//! The parts of DER values, untouched and uncopied.

use x509_parser::asn1_rs::{Any, FromDer as _, Tag};
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

/// The encodings of the values inside a sequence, set or explicit tag.
pub fn children(der: &[u8]) -> Option<Vec<&[u8]>> {
    let ([], outer) = Any::from_der(der).ok()? else { return None };
    let mut children = Vec::with_capacity(8);
    let mut rest = outer.data;
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).ok()?;
        children.push(rest.strip_suffix(after)?);
        rest = after;
    }
    Some(children)
}

/// A distinguished name for people to read, with control characters escaped.
pub fn describe_name(der: &[u8]) -> String {
    let Ok((_, name)) = X509Name::from_der(der) else { return String::new() };
    let parts = name.iter_attributes().map(|attribute| {
        let kind = attribute.attr_type();
        let kind = oid2abbrev(kind, oid_registry()).map_or_else(|_| kind.to_string(), Into::into);
        let mut part = format!("{kind}=");
        for character in attribute_text(attribute).chars() {
            match character {
                '\'' | '"' => part.push(character),
                _ => part.extend(character.escape_debug()),
            }
        }
        part
    });
    parts.collect::<Vec<_>>().join(", ")
}

pub fn attribute_text(attribute: &AttributeTypeAndValue<'_>) -> String {
    let value = attribute.attr_value();
    let encoding = match value.tag() {
        Tag::BmpString => encoding_rs::UTF_16BE,
        Tag::TeletexString => encoding_rs::WINDOWS_1252,
        _ => encoding_rs::UTF_8,
    };
    encoding.decode_without_bom_handling(value.data).0.into_owned()
}
