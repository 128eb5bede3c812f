//! The flags of join tokens and OIDC tokens, and what is said of those.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{connection::ConnectionArgs, input, output::words};
use crate::{
    api::{FirstContact, Token},
    cli::escape::shell_word,
    client::source::Source,
    pki::{Name, chain_pem},
    policy::Binding,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Machines")]
pub struct JoinArgs {
    /// How many machines a join token's secret lets in [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(group = "change")]
    pub uses: Option<u32>,
    /// For how long after it was made the secret lets them in [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = input::duration, group = "change")]
    pub join_within: Option<String>,
    /// How long after its certificate has expired a machine may still renew [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = input::duration, group = "change")]
    pub renew_expired: Option<String>,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "OIDC")]
pub struct OidcArgs {
    /// The issuer of the JWTs that prove the token, which then has no secret
    #[arg(long, value_name = "URL", group = "change")]
    pub oidc_issuer: Option<String>,
    /// The audience that they must have
    #[arg(long, value_name = "TEXT", group = "change")]
    pub oidc_audience: Option<String>,
    /// A claim that they must have, by name or JSON Pointer. A final * stands for any rest. May be
    /// repeated, and all must match. An update replaces all of the token's claims
    #[arg(long, value_name = "CLAIM=VALUE", group = "change")]
    oidc_claim: Vec<Binding>,
    /// The issuer's keys as a JWKS, which is read once and stored. '' takes them away [default:
    /// they are found by discovery]
    #[arg(long, value_name = "FILE", value_parser = any_path, group = "change")]
    oidc_keys_file: Option<PathBuf>,
    /// The roots for the issuer's HTTPS, which are read once and stored. '' takes them away
    /// [default: the system's]
    #[arg(long, value_name = "FILE", value_parser = any_path, group = "change")]
    oidc_ca_file: Option<PathBuf>,
}

impl OidcArgs {
    pub fn claims(&self) -> Vec<String> {
        self.oidc_claim.iter().map(Binding::to_string).collect()
    }

    pub async fn keys(&self) -> Result<Option<String>> {
        let Some(path) = &self.oidc_keys_file else { return Ok(None) };
        if path == Path::new("") {
            return Ok(Some(String::new()));
        }
        let source = Source::new("keys file", path);
        let text = source.read_text().await?;
        // It would mean discovery.
        if text.trim().is_empty() {
            return Err(source.unusable("it is empty").into());
        }
        Ok(Some(text.to_string()))
    }

    pub async fn roots(&self) -> Result<Option<String>> {
        Ok(match &self.oidc_ca_file {
            None => None,
            Some(path) if path == Path::new("") => Some(String::new()),
            Some(path) => Some(chain_pem(&input::certificates("issuer's CA file", path).await?)),
        })
    }
}

/// What the table of tokens has no column for.
pub fn describe(token: &Token) -> Vec<String> {
    let name = &token.name;
    let mut lines = Vec::new();
    if let Some(join) = &token.join {
        let machines = words::count(join.uses_left, "machine");
        let until = words::moment(join.closes_at);
        lines.push(match join.closed_because.as_str() {
            "" => format!("The secret of {name} lets {machines} join until {until}."),
            why => format!("The secret of {name} lets no more machines join: {why}."),
        });
        let grace = Some(&join.renew_expired).filter(|grace| *grace != "0s");
        lines
            .extend(grace.map(|it| format!("Machines of {name} may renew for {it} after expiry.")));
    }
    if let Some(oidc) = &token.oidc {
        lines.push(format!(
            "{name} is proved by a JWT from {} for {} with {}.",
            oidc.issuer,
            oidc.audience,
            oidc.claims.join(" and ")
        ));
    }
    lines.extend(token.unconstrained_uris.then(|| format!("{name} has no constraint on URIs.")));
    let longest = Some(&token.max_lifetime).filter(|longest| !longest.is_empty());
    lines.extend(longest.map(|it| format!("Certificates of {name} last at most {it}.")));
    lines
}

/// The command that joins a machine. It holds the secret only where that is on show anyway, since
/// standard error often ends up in a log.
pub fn join_command(
    token: &Token,
    secret: &str,
    contact: &FirstContact,
    connection: &ConnectionArgs,
) -> [String; 2] {
    let agent = format!(
        "service-ca agent {} --out tls --server {} --fingerprint {} --join-token-file",
        identity_words(token),
        shell_word(&connection.address_for_others(&contact.server_name)),
        shell_word(&contact.fingerprint),
    );
    if io::stdout().is_terminal() && io::stderr().is_terminal() {
        return ["On the machine, run:".into(), format!("  echo {secret} | {agent} -")];
    }
    let file = shell_word(&format!("{}.token", token.name));
    [format!("On the machine, with the secret in {file}, run:"), format!("  {agent} {file}")]
}

/// The command that starts a child.
pub fn child_command(
    token: &Token,
    contact: &FirstContact,
    connection: &ConnectionArgs,
) -> [String; 2] {
    let file = shell_word(&format!("{}.token", token.name));
    let domain =
        token.allowed_uris.iter().find_map(|it| it.strip_prefix("spiffe://")?.split('/').next());
    let domain = domain.map(|it| format!(" --trust-domain {}", shell_word(it))).unwrap_or_default();
    let serve = format!(
        "  service-ca serve{domain} --parent {} --parent-fingerprint {} --parent-token-file {file}",
        shell_word(&connection.address_for_others(&contact.server_name)),
        shell_word(&contact.fingerprint),
    );
    [format!("Start the child with the secret in {file}:"), serve]
}

/// Its single names, or else the machine's own name under its wildcard.
fn identity_words(token: &Token) -> String {
    let names = token.allowed_names.iter();
    let single = names.clone().filter(|it| it.parse::<Name>().is_ok_and(|it| !it.is_wildcard()));
    let single = Vec::from_iter(single.map(|name| shell_word(name)));
    let domain = names.clone().find_map(|name| name.strip_prefix("*."));
    let client = |flag, patterns: &[String]| {
        Some(format!("--client-only {flag} {}", shell_word(patterns.first()?)))
    };
    // An SVID is for servers and clients alike.
    let svid = token.allowed_uris.first().filter(|uri| uri.starts_with("spiffe://"));
    match domain {
        _ if !single.is_empty() => single.join(" "),
        None if let Some(id) = svid => format!("--uri {}", shell_word(id)),
        Some(domain) => format!("\"$(hostname -s)\".{}", shell_word(domain)),
        None => client("--uri", &token.allowed_uris)
            .or_else(|| client("--subject", &token.allowed_subjects))
            .unwrap_or("ADDRESS".into()),
    }
}

/// clap's own parser refuses an empty one.
fn any_path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    Ok(text.into())
}
