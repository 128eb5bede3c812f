//! Takes compromised roots out of a target whose TrustBundle has nothing to give it.

use serde_json::Value;

use crate::ca::State;
use crate::cluster::api::{Resource, decode, encode};
use crate::pki::{Bundle, Certificate};

/// Cleans the bundle in `fields[name]`, and says whether that changed it.
pub fn withdraw(state: &State, resource: Resource, fields: &mut Value, name: &str) -> bool {
    let (Some(fields), plain) = (fields.as_object_mut(), resource == Resource::CONFIG_MAP) else {
        return false;
    };
    let text = fields.get(name).and_then(Value::as_str).unwrap_or_default();
    let pem = if plain { text.into() } else { decode(text).unwrap_or_default() };
    let held = Certificate::parse_all(&pem).unwrap_or_default();
    let clean = state.authorities.without_compromised(&held);
    if clean.len() == held.len() {
        return false;
    }
    match Bundle::new(clean) {
        clean if plain && clean.is_empty() => fields.remove(name),
        clean if plain => fields.insert(name.into(), clean.pem().into()),
        clean => {
            // Without a caBundle the API server would trust the public roots.
            let bundle = if clean.is_empty() { &state.bundle } else { &clean };
            fields.insert(name.into(), encode(bundle.pem().as_bytes()).into())
        }
    };
    true
}
