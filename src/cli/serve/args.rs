//! The flags of `serve`, and the settings that they make.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use jiff::SignedDuration;

use super::{
    acme::AcmeArgs,
    cert_manager::CertManagerArgs,
    logging,
    values::{address, base_url, domain, lifetime},
};
use crate::{
    ca,
    cli::{names::namespace, pkcs11::Pkcs11Args, storage::StorageArgs},
    cluster,
    keys::Signer,
    pki::{
        AuthorityId, CaProfile, KeyAlgorithm, Name, Names, Subject, format_duration, parse_duration,
    },
    policy::{Pattern, Rate, TrustDomain},
};

const DEFAULT_NAMESPACE: &str = "service-ca";
const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
const DEFAULT_SECRET_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

const ROOTS: &str = "Roots";
const LEAVES: &str = "Certificates";
const CLUSTER: &str = "Kubernetes";
const STORAGE: &str = "Storage";

const EXAMPLES: &str = "\
Durations are written 90d, 2160h, 1h30m, 1y or 10s.

Examples:
  service-ca serve
  service-ca serve --listen 0.0.0.0:8443 --server-name ca.example.com
  service-ca serve --kubeconfig ~/.kube/config --namespace pki
  service-ca serve --initial-cert corp-ca.crt --initial-key corp-ca.key
  service-ca serve --store postgres://ca@db/ca --seal-key-file seal.key";

/// Run the certificate authority
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to serve gRPC, always over TLS
    #[arg(long, env = "SERVICE_CA_LISTEN", value_name = "HOST:PORT")]
    #[arg(default_value = "127.0.0.1:8443", value_parser = address)]
    pub listen: SocketAddr,

    /// Where to serve /healthz, /readyz, /metrics, /ca.crt and /crl/AUTHORITY_ID
    #[arg(long, env = "SERVICE_CA_HTTP_LISTEN", value_name = "HOST:PORT")]
    #[arg(default_value = "127.0.0.1:8080", value_parser = address)]
    pub http_listen: SocketAddr,

    /// More names or addresses for the certificate of the gRPC and ACME servers
    #[arg(long, env = "SERVICE_CA_SERVER_NAME", value_name = "NAME,...", value_delimiter = ',')]
    pub server_name: Vec<Name>,

    /// Where others reach the HTTP port, such as http://ca.example.com:8080. Certificates then name
    /// their CRL and their issuer's certificate under it
    #[arg(long, env = "SERVICE_CA_PUBLIC_URL", value_name = "URL", value_parser = base_url)]
    pub public_url: Option<String>,

    /// How to write the log, which goes to standard error
    #[arg(long, env = "SERVICE_CA_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,

    /// How much to log
    #[arg(long, env = "SERVICE_CA_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: logging::Level,

    /// The lifetime of a new root. A rotation starts by itself when a tenth of it is left
    #[arg(long, env = "SERVICE_CA_CA_LIFETIME", value_name = "DURATION", help_heading = ROOTS)]
    #[arg(default_value = "10y", value_parser = lifetime)]
    pub ca_lifetime: SignedDuration,

    /// The key of a new root: ecdsa-p256, ecdsa-p384, ed25519, rsa-2048, rsa-3072 or rsa-4096
    #[arg(long, env = "SERVICE_CA_CA_KEY_ALGORITHM", value_name = "ALGORITHM")]
    #[arg(default_value = "ecdsa-p256", help_heading = ROOTS)]
    pub ca_key_algorithm: KeyAlgorithm,

    /// The subject of new roots, such as 'CN=Example Services,O=Example'. Each gets its own suffix
    #[arg(long, env = "SERVICE_CA_CA_SUBJECT", value_name = "DN", help_heading = ROOTS)]
    pub ca_subject: Option<Subject>,

    /// The only domains and networks that new roots may vouch for, such as example.com,10.0.0.0/8
    #[arg(long, env = "SERVICE_CA_CA_PERMITTED_NAMES", value_name = "PATTERN,...")]
    #[arg(value_delimiter = ',', help_heading = ROOTS)]
    pub ca_permitted_names: Vec<Pattern>,

    /// Never make a root. An empty store writes ca.csr, and waits for `service-ca import`
    #[arg(long, env = "SERVICE_CA_AWAIT_ISSUER", help_heading = ROOTS)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub await_issuer: bool,

    #[command(flatten, next_help_heading = ROOTS)]
    pub pkcs11: Pkcs11Args,

    /// With --pkcs11, where new keys are made. To leave the token, set it to sealed and rotate
    #[arg(long, env = "SERVICE_CA_NEW_KEYS", value_name = "PLACE", default_value = "token")]
    #[arg(help_heading = ROOTS)]
    new_keys: NewKeys,

    /// How long to wait after a new root has been published everywhere, before it signs
    #[arg(long, env = "SERVICE_CA_PROPAGATION_DELAY", value_name = "DURATION")]
    #[arg(default_value = "10m", value_parser = parse_duration, help_heading = ROOTS)]
    pub propagation_delay: SignedDuration,

    /// How long a rotation waits for a Kubernetes object that cannot be written
    #[arg(long, env = "SERVICE_CA_PUBLISH_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "24h", value_parser = parse_duration, help_heading = ROOTS)]
    pub publish_timeout: SignedDuration,

    /// The least time that a replaced root stays trusted, within its own validity
    #[arg(long, env = "SERVICE_CA_CA_OVERLAP", value_name = "DURATION", help_heading = ROOTS)]
    #[arg(default_value = "1y", value_parser = parse_duration)]
    pub ca_overlap: SignedDuration,

    /// Start an empty store from this CA: a certificate file, or a mounted TLS Secret. Repeat it for
    /// the files of the chain
    #[arg(long, env = "SERVICE_CA_INITIAL_CERT", value_name = "PATH", help_heading = ROOTS)]
    pub initial_cert: Vec<PathBuf>,

    /// The key of --initial-cert, unless that holds it
    #[arg(long, env = "SERVICE_CA_INITIAL_KEY", value_name = "FILE", help_heading = ROOTS)]
    #[arg(requires = "initial_cert")]
    pub initial_key: Option<PathBuf>,

    /// The file with the passphrase of a .pfx or an encrypted key in --initial-cert or --initial-key
    #[arg(long, env = "SERVICE_CA_INITIAL_PASSPHRASE_FILE", value_name = "FILE")]
    #[arg(requires = "initial_cert", help_heading = ROOTS)]
    pub initial_passphrase_file: Option<PathBuf>,

    /// The last CRL of --initial-cert, so that what it revoked stays revoked
    #[arg(long, env = "SERVICE_CA_INITIAL_CRL", value_name = "FILE", help_heading = ROOTS)]
    #[arg(requires = "initial_cert")]
    pub initial_crl: Option<PathBuf>,

    /// The lifetime of a certificate if its request gives none [default: 90d, or --max-lifetime if less]
    #[arg(long, env = "SERVICE_CA_DEFAULT_LIFETIME", value_name = "DURATION")]
    #[arg(value_parser = lifetime, help_heading = LEAVES)]
    pub default_lifetime: Option<SignedDuration>,

    /// The longest lifetime that a caller can request
    #[arg(long, env = "SERVICE_CA_MAX_LIFETIME", value_name = "DURATION", help_heading = LEAVES)]
    #[arg(default_value = "1y", value_parser = lifetime)]
    pub max_lifetime: SignedDuration,

    /// Publish into this cluster. A pod uses its own; KUBECONFIG and ~/.kube/config are never read
    #[arg(long, env = "SERVICE_CA_KUBECONFIG", value_name = "FILE", help_heading = CLUSTER)]
    pub kubeconfig: Option<PathBuf>,

    /// The namespace for service-ca's own objects [default: the pod's, else service-ca]
    #[arg(long, env = "SERVICE_CA_NAMESPACE", value_parser = namespace, help_heading = CLUSTER)]
    pub namespace: Option<String>,

    /// Serve only these namespaces and its own [default: all]
    #[arg(long, env = "SERVICE_CA_WATCH_NAMESPACES", value_name = "NAMESPACE,...")]
    #[arg(value_delimiter = ',', value_parser = namespace, help_heading = CLUSTER)]
    pub watch_namespaces: Vec<String>,

    /// What follows NAME.NAMESPACE.svc in a Service's full name
    #[arg(long, env = "SERVICE_CA_CLUSTER_DOMAIN", value_name = "DOMAIN", help_heading = CLUSTER)]
    #[arg(default_value = "cluster.local", value_parser = domain)]
    pub cluster_domain: String,

    /// The lifetime of the certificates in Services' Secrets [default: 1y, or --max-lifetime if less]
    #[arg(long, env = "SERVICE_CA_SECRET_LIFETIME", value_name = "DURATION")]
    #[arg(value_parser = lifetime, help_heading = CLUSTER)]
    pub secret_lifetime: Option<SignedDuration>,

    /// What a Service's extra-names must match, such as *.example.com or 10.0.0.0/8
    #[arg(long, env = "SERVICE_CA_ALLOWED_EXTRA_NAMES", value_name = "PATTERN,...")]
    #[arg(value_delimiter = ',', help_heading = CLUSTER)]
    pub allowed_extra_names: Vec<Pattern>,

    /// The most certificates that each service account can get in a period, such as 100/1h
    #[arg(long, env = "SERVICE_CA_ACCOUNT_RATE", value_name = "COUNT/DURATION")]
    #[arg(help_heading = CLUSTER)]
    pub account_rate: Option<Rate>,

    /// Keep a sealed copy of the authorities in the Secret service-ca-recovery, and catch up from it
    #[arg(long, env = "SERVICE_CA_RECOVERY_SECRET", help_heading = CLUSTER)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub recovery_secret: bool,

    /// Put the ConfigMap openshift-service-ca.crt in every namespace, as OpenShift does
    #[arg(long, env = "SERVICE_CA_OPENSHIFT_BUNDLES", help_heading = CLUSTER)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub openshift_bundles: bool,

    /// Give each service account the SPIFFE ID spiffe://DOMAIN/ns/NAMESPACE/sa/NAME
    #[arg(long, env = "SERVICE_CA_TRUST_DOMAIN", value_name = "DOMAIN", help_heading = CLUSTER)]
    pub trust_domain: Option<TrustDomain>,

    /// Sign PodCertificateRequests and CertificateSigningRequests, and publish ClusterTrustBundles
    #[arg(long, env = "SERVICE_CA_KUBERNETES_SIGNERS", help_heading = CLUSTER)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub kubernetes_signers: bool,

    /// A file or folder of webhook configurations that service-ca creates and repairs
    #[arg(long, env = "SERVICE_CA_MANAGE_WEBHOOKS", value_name = "PATH", help_heading = CLUSTER)]
    pub manage_webhooks: Option<PathBuf>,

    /// Create no namespace, CRD, seal Secret or managed webhook
    #[arg(long, env = "SERVICE_CA_DISABLE_INSTALLER", help_heading = CLUSTER)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub disable_installer: bool,

    /// Take over from the CA whose published bundle has this hash, keeping its roots as trust-only
    #[arg(long, env = "SERVICE_CA_REPLACE_CLUSTER_CA", value_name = "HASH")]
    #[arg(help_heading = CLUSTER)]
    pub replace_cluster_ca: Option<String>,

    #[command(flatten, next_help_heading = "cert-manager's API")]
    pub cert_manager: CertManagerArgs,

    #[command(flatten, next_help_heading = "ACME")]
    pub acme: AcmeArgs,

    #[command(flatten, next_help_heading = STORAGE)]
    pub storage: StorageArgs,

    /// How long records are kept after they expire, and audit events after they happen
    #[arg(long, env = "SERVICE_CA_RETENTION", value_name = "DURATION", help_heading = STORAGE)]
    #[arg(default_value = "400d", value_parser = parse_duration)]
    pub retention: SignedDuration,

    /// If the store is damaged, set it aside and go on from the sealed copy of the authorities. If
    /// it is empty, go on from the one that --recovery-secret keeps
    #[arg(long, env = "SERVICE_CA_RECOVER_AUTHORITIES", help_heading = STORAGE)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub recover_authorities: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum NewKeys {
    Token,
    Sealed,
}

impl Args {
    /// Refuses flags that contradict each other. Reads no file.
    pub fn check(&self) -> Result<()> {
        for (flag, lifetime) in [
            ("--default-lifetime", self.default_lifetime),
            ("--secret-lifetime", self.secret_lifetime),
            ("--acme-lifetime", self.acme.acme_lifetime),
        ] {
            if let Some(lifetime) = lifetime.filter(|lifetime| *lifetime > self.max_lifetime) {
                let (asked, most) = (format_duration(lifetime), format_duration(self.max_lifetime));
                bail!("{flag} {asked} is longer than --max-lifetime {most}");
            }
        }
        ensure!(
            self.listen != self.http_listen || self.listen.port() == 0,
            "--listen and --http-listen are both {}",
            self.listen
        );
        if let Some(acme) = self.acme.acme_listen.filter(|address| address.port() != 0) {
            ensure!(
                ![self.listen, self.http_listen].contains(&acme),
                "--acme-listen needs a port of its own"
            );
        }
        let in_token = self.pkcs11.pkcs11.is_some() && self.new_keys == NewKeys::Token;
        ensure!(
            !in_token || self.ca_key_algorithm != KeyAlgorithm::Ed25519,
            "a key in a token is ecdsa-p256, ecdsa-p384 or RSA: change --ca-key-algorithm"
        );
        let profile = self.ca_profile();
        let subject = profile.subject_for("root", AuthorityId([0; _]));
        subject.context("--ca-subject, with 17 characters added to its common name")?;
        let names = self.endpoint_names(None)?;
        ensure!(
            names.iter().any(|name| profile.permits(name)),
            "--ca-permitted-names permits none of this server's own names ({names}): add one with --server-name"
        );
        self.signer().map(drop)
    }

    pub fn signer(&self) -> Result<Arc<dyn Signer>> {
        self.pkcs11.signer(self.new_keys == NewKeys::Token)
    }

    fn ca_profile(&self) -> CaProfile {
        let subject = self.ca_subject.clone().unwrap_or_default();
        let mut profile = CaProfile { subject, ..CaProfile::default() };
        self.ca_permitted_names.iter().for_each(|pattern| pattern.add_to(&mut profile));
        profile
    }

    /// `cluster` is absent when the service runs without one.
    pub fn ca_settings(&self, cluster: Option<&cluster::Cluster>) -> Result<ca::Settings> {
        Ok(ca::Settings {
            ca_lifetime: self.ca_lifetime,
            ca_key_algorithm: self.ca_key_algorithm,
            ca_profile: self.ca_profile(),
            await_issuer: self.await_issuer,
            default_lifetime: self
                .default_lifetime
                .unwrap_or(DEFAULT_LIFETIME.min(self.max_lifetime)),
            max_lifetime: self.max_lifetime,
            propagation_delay: self.propagation_delay,
            publish_timeout: self.publish_timeout,
            ca_overlap: self.ca_overlap,
            retention: self.retention,
            endpoint_names: self.endpoint_names(cluster.map(|cluster| cluster.own().name()))?,
            public_url: self.public_url.clone(),
            account_rate: self.account_rate,
            trust_domain: self.trust_domain.clone(),
            clustered: cluster.is_some(),
            replace_cluster_ca: self.replace_cluster_ca.clone(),
        })
    }

    /// `elect` is for a store that several replicas share.
    pub fn cluster_settings(&self, elect: bool) -> cluster::Settings {
        let usual_lifetime = DEFAULT_SECRET_LIFETIME.min(self.max_lifetime);
        cluster::Settings {
            kubeconfig: self.kubeconfig.clone(),
            namespace: self.namespace.clone(),
            watch_namespaces: self.watch_namespaces.clone(),
            cluster_domain: self.cluster_domain.clone(),
            secret_lifetime: self.secret_lifetime.unwrap_or(usual_lifetime),
            allowed_extra_names: self.allowed_extra_names.clone(),
            manage_webhooks: self.manage_webhooks.clone(),
            installer: !self.disable_installer,
            recovery_secret: self.recovery_secret,
            openshift_bundles: self.openshift_bundles,
            cert_manager: self.cert_manager.settings(),
            kubernetes_signers: self.kubernetes_signers,
            account_rate: self.account_rate,
            elect,
        }
    }

    fn endpoint_names(&self, namespace: Option<&str>) -> Result<Names> {
        let namespace = namespace.or(self.namespace.as_deref()).unwrap_or(DEFAULT_NAMESPACE);
        let service = format!("service-ca.{namespace}");
        let mut names = Vec::new();
        for name in [
            "localhost",
            "service-ca",
            &service,
            &format!("{service}.svc"),
            &format!("{service}.svc.{}", self.cluster_domain),
        ] {
            names.push(name.parse().context("--cluster-domain")?);
        }
        let addresses = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), self.listen.ip()];
        let addresses = addresses.into_iter().chain(self.acme.acme_listen.map(|it| it.ip()));
        names.extend(addresses.filter(|ip| !ip.is_unspecified()).map(Name::Ip));
        names.extend(self.server_name.iter().cloned());
        Names::new(names).context("--server-name")
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        args: Args,
    }

    fn parse(flags: &str) -> Result<Args> {
        let Serve { args } = Serve::try_parse_from(format!("serve {flags}").split_whitespace())?;
        args.check().map(|()| args)
    }

    #[test]
    fn every_flag_has_its_variable_and_is_in_the_manual() {
        let manual = include_str!("../../../docs/reference/configuration.md");
        for flag in Serve::command().get_arguments() {
            let name = flag.get_long().unwrap();
            let variable = format!("SERVICE_CA_{}", name.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env().and_then(|env| env.to_str()), Some(&*variable));
            assert!(manual.contains(&format!("`--{name}`")), "--{name}");
        }
    }

    #[test]
    fn defaults_give_way_to_a_lower_maximum() {
        let args = parse("--max-lifetime 1h").unwrap();
        assert_eq!(args.ca_settings(None).unwrap().default_lifetime.as_hours(), 1);
        assert_eq!(args.cluster_settings(false).secret_lifetime.as_hours(), 1);
    }

    #[test]
    fn wrong_flags_are_refused_by_name() {
        for (flags, cause) in [
            ("--max-lifetime 1h --default-lifetime 2h", "--default-lifetime 2h is longer"),
            ("--secret-lifetime 2y", "--secret-lifetime 2y is longer than --max-lifetime 1y"),
            ("--max-lifetime 4s", "the shortest lifetime is 5s"),
            ("--ca-lifetime 3650", "--ca-lifetime"),
            ("--listen 8443", "such as 127.0.0.1:8443"),
            ("--listen 127.0.0.1:8080", "are both 127.0.0.1:8080"),
            ("--watch-namespaces shop,Web", "lower-case"),
            ("--cluster-domain *.cluster.local", "such as cluster.local"),
            ("--server-name ca.example.com:8443", "--server-name"),
            ("--initial-key ca.key", "--initial-cert"),
        ] {
            let error = format!("{:#}", parse(flags).err().unwrap());
            assert!(error.contains(cause), "{flags}: {error}");
        }
    }

    #[test]
    fn the_endpoint_is_named_for_every_way_to_it() {
        let args =
            parse("--namespace pki --listen 10.1.2.3:1 --server-name CA.example.com.").unwrap();
        let names: Vec<_> =
            args.endpoint_names(None).unwrap().iter().map(Name::to_string).collect();
        assert_eq!(
            names.join(" "),
            "localhost service-ca service-ca.pki service-ca.pki.svc \
             service-ca.pki.svc.cluster.local 127.0.0.1 ::1 10.1.2.3 ca.example.com"
        );
    }
}
