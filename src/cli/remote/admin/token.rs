use anyhow::{Context, Result};

use super::{
    Remote,
    connection::{ConnectionArgs, call, call_once},
    input,
    output::{print_json, remark, say, table, warn, words},
    token_terms::{JoinArgs, OidcArgs, child_command, describe, join_command},
};
use crate::{
    api::{
        self, CreateTokenRequest, DeleteTokenRequest, FirstContact, ListTokensRequest,
        RollTokenRequest, Token, UpdateTokenRequest,
    },
    cli::offline::reset_admin,
    policy::Rate,
};

/// A reader that has left is no failure for other commands, which can be run again.
const UNSEEN: &str = "the token's secret could not be printed: `token roll` gives it another";

/// Manage the tokens that callers use to authenticate to the CA
#[derive(clap::Args)]
#[command(after_help = "Examples:
  service-ca token create shop --allow '*.shop.svc' > shop.token
  service-ca token list
  service-ca token roll shop --overlap 1h > shop.token.new
  service-ca token delete shop")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Create(Box<Remote<CreateArgs>>),
    List(Remote<ListArgs>),
    Update(Box<Remote<UpdateArgs>>),
    Roll(Remote<RollArgs>),
    Delete(Remote<DeleteArgs>),
    ResetAdmin(reset_admin::Args),
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Create(args) => create(*args).await,
        Command::List(args) => list(args).await,
        Command::Update(args) => update(*args).await,
        Command::Roll(args) => roll(args).await,
        Command::Delete(args) => delete(args).await,
        Command::ResetAdmin(args) => reset_admin::run(args).await,
    }
}

/// Create a token and print its secret, which cannot be shown again
#[derive(clap::Args)]
#[command(after_help = "Examples:
  service-ca token create shop --allow '*.shop.svc' --allow 10.0.0.0/8 > shop.token
  service-ca token create caddy --allow '*.example.com' --acme
  service-ca token create eu --role subordinate --allow '*.eu.example.com'
  service-ca token create review --role auditor --lifetime 30d
  service-ca token create ci --allow '*.ci.example.com' --rate 100/1h
  service-ca token create fleet --allow '*.example.com' --join --uses 50
  service-ca token create jobs --allow '{project_id}.ci.example.com' --max-lifetime 10m \\
    --oidc-issuer https://gitlab.com --oidc-audience service-ca --oidc-claim namespace_id=42")]
#[command(group = clap::ArgGroup::new("change").multiple(true))]
struct CreateArgs {
    /// A name for the token. It appears in certificate records and in the audit trail
    name: String,
    /// A DNS name, IP address or network that the token may get certificates for. *.shop.svc allows
    /// any name below shop.svc. May be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    allow: Vec<String>,
    /// A whole subject that the token may have, such as 'CN=app,O=shop'. A * stands for any one
    /// value. May be repeated
    #[arg(long, value_name = "PATTERN")]
    allow_subject: Vec<String>,
    /// A URI that the token may have. A final /* stands for the rest of the path. May be repeated
    #[arg(long, value_name = "PATTERN")]
    allow_uri: Vec<String>,
    /// Allow the token to request TLS client certificates
    #[arg(long)]
    allow_client_auth: bool,
    /// For a subordinate whose mesh verifies with rustls, leave out the name constraint on URIs. Its
    /// key could then forge any SPIFFE ID
    #[arg(long)]
    unconstrained_uris: bool,
    /// Also print a key id and an HMAC key, which bind ACME accounts to this token
    #[arg(long)]
    acme: bool,
    /// Make a secret that only lets machines join. Each then renews with its own key
    #[arg(long)]
    join: bool,
    /// What the token may do: a requester gets certificates for its allowed names, an auditor reads
    /// everything, an admin can do everything, and a subordinate is a child CA for its allowed names
    #[arg(long, value_enum, default_value = "requester")]
    role: Role,
    /// How long the token is valid, such as 90d [default: it never expires]
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    lifetime: Option<String>,
    /// Limit how many certificates the token can get in a period, such as 100/1h [default: no
    /// limit]
    #[arg(long, value_name = "COUNT/DURATION")]
    rate: Option<Rate>,
    /// The longest lifetime of its certificates, such as 10m [default: the CA's --max-lifetime]
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    max_lifetime: Option<String>,
    #[command(flatten)]
    joining: JoinArgs,
    #[command(flatten)]
    oidc: OidcArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    Requester = api::Role::Requester as isize,
    Auditor = api::Role::Auditor as isize,
    Admin = api::Role::Admin as isize,
    Subordinate = api::Role::Subordinate as isize,
}

async fn create(Remote { args, output, connection }: Remote<CreateArgs>) -> Result<()> {
    let request = CreateTokenRequest {
        name: args.name,
        role: args.role as i32,
        acme: args.acme,
        allowed_names: args.allow,
        allowed_subjects: args.allow_subject,
        allowed_uris: args.allow_uri,
        allow_client_auth: args.allow_client_auth,
        unconstrained_uris: args.unconstrained_uris,
        lifetime: args.lifetime.unwrap_or_default(),
        rate: args.rate.map(|rate| rate.to_string()).unwrap_or_default(),
        join: args.join,
        max_lifetime: args.max_lifetime.unwrap_or_default(),
        uses: args.joining.uses.unwrap_or_default(),
        join_within: args.joining.join_within.unwrap_or_default(),
        renew_expired: args.joining.renew_expired.unwrap_or_default(),
        oidc_claims: args.oidc.claims(),
        oidc_keys: args.oidc.keys().await?.unwrap_or_default(),
        oidc_ca_pem: args.oidc.roots().await?.unwrap_or_default(),
        oidc_issuer: args.oidc.oidc_issuer.unwrap_or_default(),
        oidc_audience: args.oidc.oidc_audience.unwrap_or_default(),
    };
    let created = call_once!(connection.client()?, admin.create_token(request)).await?;
    warn(&created.warnings);
    if output.is_json() {
        return print_json(&created).context(UNSEEN);
    }
    let token = created.token.unwrap_or_default();
    let name = &token.name;
    if token.oidc.is_some() {
        remark(format_args!("Made the token {name}, which has no secret."));
    } else {
        remark(format_args!("Made the token {name}. Its secret is shown only this once."));
        print_secrets(&created.secret, &created.acme_key_id, &created.acme_hmac_key)?;
    }
    advise(&token, &created.secret, created.first_contact, &connection);
    Ok(())
}

fn advise(token: &Token, secret: &str, contact: Option<FirstContact>, connection: &ConnectionArgs) {
    describe(token).iter().for_each(remark);
    let Some(contact) = contact else { return };
    if token.join.is_some() {
        join_command(token, secret, &contact, connection).iter().for_each(remark);
    } else if token.role() == api::Role::Subordinate {
        child_command(token, &contact, connection).iter().for_each(remark);
    }
}

/// The bearer secret has the first line to itself.
fn print_secrets(secret: &str, acme_key_id: &str, acme_hmac_key: &str) -> Result<()> {
    say(secret).context(UNSEEN)?;
    if !acme_key_id.is_empty() {
        say(format_args!("acme_key_id={acme_key_id}"))?;
        say(format_args!("acme_hmac_key={acme_hmac_key}"))?;
    }
    Ok(())
}

/// List the tokens, without their secrets
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  service-ca token list -o json")]
struct ListArgs {}

async fn list(Remote { output, connection, .. }: Remote<ListArgs>) -> Result<()> {
    let listed = call!(connection.client()?, admin.list_tokens(ListTokensRequest {})).await?;
    if output.is_json() {
        return print_json(&listed);
    }
    print_table(&listed.tokens)
}

fn print_table(tokens: &[Token]) -> Result<()> {
    let row = |token: &Token| {
        let client_auth = if token.allow_client_auth { " (also as a client)" } else { "" };
        [
            token.name.clone(),
            words::variant(token.role().as_str_name(), "ROLE_"),
            words::time(token.created_at),
            token.expires_at.map_or("never".into(), |end| words::moment(Some(end))),
            if token.rate.is_empty() { "unlimited".into() } else { token.rate.clone() },
            match token.role() {
                api::Role::Admin => "any name".into(),
                _ => {
                    [&token.allowed_names[..], &token.allowed_uris, &token.allowed_subjects]
                        .concat()
                        .join(", ")
                        + client_auth
                        + if token.acme { " (also over ACME)" } else { "" }
                }
            },
        ]
    };
    let header = ["NAME", "ROLE", "CREATED", "EXPIRES", "RATE", "ALLOWED"];
    table(&header, tokens.iter().map(row)).iter().try_for_each(say)?;
    tokens.iter().flat_map(describe).for_each(remark);
    for Token { name, old_secret_expires_at: end, .. } in tokens {
        if words::instant(*end).is_some_and(|end| end > jiff::Timestamp::now()) {
            remark(format_args!("The old secret of {name} works until {}.", words::moment(*end)));
        }
    }
    Ok(())
}

/// Change a token's permissions. Its secret and any settings that you omit stay the same
#[derive(clap::Args)]
#[command(after_help = "Examples:
  service-ca token update shop --allow '*.shop.svc' --allow '*.cart.svc'
  service-ca token update ci --rate 100/1h --lifetime unlimited")]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct UpdateArgs {
    /// The token's name
    name: String,
    /// Replace the token's whole list of allowed names. May be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', group = "change")]
    allow: Vec<String>,
    /// Replace its allowed subjects. May be repeated, and '' takes them all away
    #[arg(long, value_name = "PATTERN", group = "change")]
    allow_subject: Vec<String>,
    /// Replace its allowed URIs. May be repeated, and '' takes them all away
    #[arg(long, value_name = "PATTERN", group = "change")]
    allow_uri: Vec<String>,
    /// Allow the token to request TLS client certificates. Use --allow-client-auth=false to forbid
    /// it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(group = "change")]
    allow_client_auth: Option<bool>,
    /// Leave out a subordinate's name constraint on URIs. Use --unconstrained-uris=false to add it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(group = "change")]
    unconstrained_uris: Option<bool>,
    /// How long the token is valid from now, such as 90d, or unlimited
    #[arg(long, value_name = "DURATION", group = "change")]
    lifetime: Option<String>,
    /// Limit how many certificates the token can get in a period, such as 100/1h, or unlimited
    #[arg(long, value_name = "COUNT/DURATION", group = "change")]
    rate: Option<String>,
    /// The longest lifetime of its certificates, such as 10m, or unlimited
    #[arg(long, value_name = "DURATION", group = "change")]
    max_lifetime: Option<String>,
    #[command(flatten)]
    joining: JoinArgs,
    #[command(flatten)]
    oidc: OidcArgs,
}

async fn update(Remote { args, output, connection }: Remote<UpdateArgs>) -> Result<()> {
    let request = UpdateTokenRequest {
        name: args.name,
        allowed_names: args.allow,
        allowed_subjects: args.allow_subject,
        allowed_uris: args.allow_uri,
        allow_client_auth: args.allow_client_auth,
        unconstrained_uris: args.unconstrained_uris,
        lifetime: args.lifetime.unwrap_or_default(),
        rate: args.rate.unwrap_or_default(),
        max_lifetime: args.max_lifetime.unwrap_or_default(),
        uses: args.joining.uses.unwrap_or_default(),
        join_within: args.joining.join_within.unwrap_or_default(),
        renew_expired: args.joining.renew_expired.unwrap_or_default(),
        oidc_claims: args.oidc.claims(),
        oidc_keys: args.oidc.keys().await?,
        oidc_ca_pem: args.oidc.roots().await?,
        oidc_issuer: args.oidc.oidc_issuer.unwrap_or_default(),
        oidc_audience: args.oidc.oidc_audience.unwrap_or_default(),
    };
    let updated = call!(connection.client()?, admin.update_token(request)).await?;
    warn(&updated.warnings);
    if output.is_json() {
        return print_json(&updated);
    }
    print_table(updated.token.as_slice())
}

/// Replace a token's secret and print the new one. Its name, permissions and certificates stay the
/// same
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  service-ca token roll shop --overlap 1h > shop.token.new")]
struct RollArgs {
    /// The token's name
    name: String,
    /// How long the old secret keeps working, such as 1h [default: it stops immediately]
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    overlap: Option<String>,
}

async fn roll(Remote { args, output, connection }: Remote<RollArgs>) -> Result<()> {
    let request = RollTokenRequest { name: args.name, overlap: args.overlap.unwrap_or_default() };
    // Never retried, since a second roll would end the overlap.
    let rolled = call_once!(connection.client()?, admin.roll_token(request)).await?;
    if output.is_json() {
        return print_json(&rolled).context(UNSEEN);
    }
    let token = rolled.token.unwrap_or_default();
    let name = &token.name;
    let old = match token.old_secret_expires_at {
        end @ Some(_) => format!("works until {}", words::moment(end)),
        None => "has stopped working".into(),
    };
    remark(format_args!("The new secret of {name} is shown only this once. The old one {old}."));
    if !rolled.acme_key_id.is_empty() {
        remark(match token.old_secret_expires_at {
            Some(_) => "Its ACME accounts keep working. A roll without --overlap would end them.",
            None => "Its ACME accounts have ended, and their clients must register again.",
        });
    }
    print_secrets(&rolled.secret, &rolled.acme_key_id, &rolled.acme_hmac_key)?;
    advise(&token, &rolled.secret, rolled.first_contact, &connection);
    Ok(())
}

/// Delete a token. Its certificates stay valid, but its machines can no longer renew
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  service-ca token delete shop")]
struct DeleteArgs {
    /// The token's name
    name: String,
}

async fn delete(Remote { args, output, connection }: Remote<DeleteArgs>) -> Result<()> {
    let name = args.name;
    let request = DeleteTokenRequest { name: name.clone() };
    let deleted = call_once!(connection.client()?, admin.delete_token(request)).await?;
    let text = format!(
        "Deleted the token {name}. Its certificates stay valid: `service-ca list --requester \
         {name} --valid-at now` shows them, and `service-ca revoke --requester {name}` revokes \
         them."
    );
    output.print(&deleted, [text])
}
