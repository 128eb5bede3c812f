//! The conditions in an object's status.

use jiff::Timestamp;
use serde_json::{Value, json};

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind)
}

pub fn holds(object: &Value, kind: &str) -> bool {
    condition(object, kind).is_some_and(|it| it["status"] == "True")
}

/// Changes nothing if the object says so already.
pub fn set_condition(object: &mut Value, kind: &str, is_true: bool, reason: &str, message: &str) {
    let status = if is_true { "True" } else { "False" };
    let before = condition(object, kind).filter(|before| before["status"] == status);
    let since = before.and_then(|before| before.get("lastTransitionTime").cloned());
    let mut new = json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": since.unwrap_or_else(|| time(Timestamp::now())),
    });
    // The API server would drop the field from these, and we would write it again without end.
    if !matches!(
        object["kind"].as_str(),
        Some("CertificateRequest" | "CertificateSigningRequest" | "PodCertificateRequest")
    ) {
        new["observedGeneration"] = object["metadata"]["generation"].clone();
    }
    let mut all = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
    match all.iter_mut().find(|it| it["type"] == kind) {
        Some(old) => *old = new,
        None => all.push(new),
    }
    set_status(object, json!({"conditions": all}));
}

pub fn remove_condition(object: &mut Value, kind: &str) {
    if let Some(Value::Array(all)) = object.pointer_mut("/status/conditions") {
        all.retain(|it| it["type"] != kind);
    }
}

/// Merges fields into the status. A null removes one.
pub fn set_status(object: &mut Value, fields: Value) {
    json_patch::merge(object, &json!({"status": fields}));
}

/// An instant as the API holds it.
pub fn time(instant: Timestamp) -> Value {
    format!("{instant:.0}").into()
}
