//! Flags that name Kubernetes objects.

use anyhow::{Result, ensure};

pub fn namespace(text: &str) -> Result<String> {
    let name = text.trim();
    ensure!(
        is_label(name) && name.len() <= 63,
        "a namespace is up to 63 lower-case letters, digits and inner dashes"
    );
    Ok(name.into())
}

pub fn object_name(text: &str) -> Result<String> {
    let name = text.trim();
    ensure!(
        name.split('.').all(is_label) && name.len() <= 253,
        "use a name of lower-case letters, digits, dashes and dots, with no namespace"
    );
    Ok(name.into())
}

fn is_label(text: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !text.is_empty() && text.bytes().all(allowed) && text.trim_matches('-') == text
}
