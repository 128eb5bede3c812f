//! Reads what `doctor` asks about a Service or a webhook configuration. It writes nothing.

use std::path::Path;

use serde_json::Value;

use super::api::{Api, ApiError, Error, Key, Meta, OwnNamespace, Resource, decode, text};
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
    pub webhooks: Vec<WebhookFacts>,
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
