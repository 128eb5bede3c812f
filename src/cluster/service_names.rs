use crate::pki::{Name, NameError};

/// The names under which the cluster reaches a Service.
pub fn service_names(
    name: &str,
    namespace: &str,
    headless: bool,
    domain: &str,
) -> Result<Vec<Name>, NameError> {
    let prefixes: &[&str] = if headless { &["", "*."] } else { &[""] };
    let forms = |prefix| {
        [
            format!("{prefix}{name}.{namespace}.svc"),
            format!("{prefix}{name}.{namespace}.svc.{domain}"),
        ]
    };
    prefixes.iter().flat_map(forms).map(|name| name.parse()).collect()
}
