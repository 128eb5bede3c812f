//! What the commands `doctor` and `renew` need of a cluster.

use std::path::Path;

use serde_json::{Value, json};

use super::api::{
    Api, ApiError, Error, Key, Meta, OwnNamespace, Resource, condition, decode, set_condition, text,
};
use super::targets::cert_manager::{
    api::{CERTIFICATE, MANUALLY_TRIGGERED},
    injector,
};
use super::targets::injection::{BUNDLE, asks_for_bundle};
use crate::pki::Certificate;

pub struct Inspector {
    api: Api,
    /// Whether Services can be reached by name from here.
    pub in_pod: bool,
}

pub struct ServiceFacts {
    /// The Secret that its annotation asks for.
    pub secret: Option<String>,
    /// Why that Secret could not be written.
    pub error: Option<String>,
    pub ports: Vec<u64>,
}

pub struct ConfigurationFacts {
    pub injected: bool,
    /// The TrustBundle that it asks for in place of the CA's bundle.
    pub trust_bundle: Option<String>,
    /// The namespace and name of the Certificate whose CA it asks for.
    pub certificate: Option<(String, String)>,
    pub webhooks: Vec<WebhookFacts>,
}

pub struct CertificateFacts {
    /// `None` before its first status.
    pub ready: Option<Result<(), String>>,
    /// Why a new certificate is on its way.
    pub issuing: Option<String>,
    pub chain: Vec<Certificate>,
    pub roots: Vec<Certificate>,
}

pub struct WebhookFacts {
    pub name: String,
    pub roots: Vec<Certificate>,
    pub callee: Callee,
}

pub enum Callee {
    Service { namespace: String, name: String, port: u64 },
    Url(String),
}

impl Inspector {
    /// `None` without a kubeconfig, outside a pod.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Option<Self>, Error> {
        let Some(own) = OwnNamespace::connect(kubeconfig, None, false).await? else {
            return Ok(None);
        };
        Ok(Some(Self { in_pod: own.in_pod(), api: own.api }))
    }

    pub async fn service(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<ServiceFacts>, ApiError> {
        let service = self.api.get(Resource::SERVICE, &Key::new(namespace, name)).await?;
        Ok(service.map(|service| {
            let meta = Meta::of(&service);
            let ports = service["spec"]["ports"].as_array().into_iter().flatten();
            ServiceFacts {
                secret: meta.openshift("serving-cert-secret-name").map(Into::into),
                error: meta.openshift("serving-cert-generation-error").map(Into::into),
                ports: ports.filter_map(|port| port["port"].as_u64()).collect(),
            }
        }))
    }

    /// The Secret's `tls.crt`; empty if that holds no certificate.
    pub async fn secret_chain(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Vec<Certificate>>, ApiError> {
        let secret = self.api.get(Resource::SECRET, &Key::new(namespace, name)).await?;
        Ok(secret.map(|secret| certificates(text(&secret, "/data/tls.crt"))))
    }

    pub async fn certificate(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<CertificateFacts>, ApiError> {
        let found = self.api.get(CERTIFICATE, &Key::new(namespace, name)).await?;
        let Some(found) = found else { return Ok(None) };
        let secret = Key::new(namespace, text(&found, "/spec/secretName"));
        let secret = self.api.get(Resource::SECRET, &secret).await?.unwrap_or_default();
        let message = |condition: &Value| text(condition, "/message").to_owned();
        let ready = condition(&found, "Ready").filter(|it| it["status"] != "Unknown");
        Ok(Some(CertificateFacts {
            ready: ready.map(|it| if it["status"] == "True" { Ok(()) } else { Err(message(it)) }),
            issuing: condition(&found, "Issuing").map(message),
            chain: certificates(text(&secret, "/data/tls.crt")),
            roots: certificates(text(&secret, "/data/ca.crt")),
        }))
    }

    /// Says whether there is such a Certificate.
    pub async fn trigger_renewal(&self, namespace: &str, name: &str) -> Result<bool, ApiError> {
        let key = Key::new(namespace, name);
        for attempt in 1.. {
            let Some(mut found) = self.api.get(CERTIFICATE, &key).await? else { break };
            set_condition(
                &mut found,
                "Issuing",
                true,
                MANUALLY_TRIGGERED,
                "a renewal was asked for",
            );
            let operations =
                vec![json!({"op": "add", "path": "/status", "value": found["status"]})];
            let version = text(&found, "/metadata/resourceVersion");
            match self.api.patch(CERTIFICATE, &key, "/status", version, operations).await {
                Err(error) if error.is_conflict() && attempt < 10 => {}
                outcome => return outcome.map(|_| true),
            }
        }
        Ok(false)
    }

    pub async fn configuration(
        &self,
        mutating: bool,
        name: &str,
    ) -> Result<Option<ConfigurationFacts>, ApiError> {
        let resource =
            if mutating { Resource::MUTATING_WEBHOOKS } else { Resource::VALIDATING_WEBHOOKS };
        let configuration = self.api.get(resource, &Key::cluster(name)).await?;
        Ok(configuration.map(|configuration| {
            let meta = Meta::of(&configuration);
            let webhooks = configuration["webhooks"].as_array().into_iter().flatten();
            ConfigurationFacts {
                injected: asks_for_bundle(&meta),
                trust_bundle: meta.annotation(BUNDLE).map(Into::into),
                certificate: injector::named(&meta, injector::FROM_CERTIFICATE)
                    .ok()
                    .map(|it| (it.namespace, it.name)),
                webhooks: webhooks.map(webhook).collect(),
            }
        }))
    }
}

fn webhook(webhook: &Value) -> WebhookFacts {
    let config = &webhook["clientConfig"];
    let callee = match config.get("service") {
        Some(service) => Callee::Service {
            namespace: text(service, "/namespace").into(),
            name: text(service, "/name").into(),
            port: service["port"].as_u64().unwrap_or(443),
        },
        None => Callee::Url(text(config, "/url").into()),
    };
    let roots = certificates(text(config, "/caBundle"));
    WebhookFacts { name: text(webhook, "/name").into(), roots, callee }
}

fn certificates(base64: &str) -> Vec<Certificate> {
    decode(base64).and_then(|pem| Certificate::parse_all(&pem).ok()).unwrap_or_default()
}
