//! What a kubelet would ask for, on a control plane that has none. tests/pods has a real one.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::{Value, json};

/// A pod of the account `web` with the label `app`, and a volume for one of our signers.
pub fn pod(name: &str, app: &str, signer: &str) -> Value {
    let source = json!({"signerName": format!("service-ca.dev/{signer}"), "keyType": "ED25519", "credentialBundlePath": "tls.pem"});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": name, "labels": {"app": app}},
        "spec": {"serviceAccountName": "web", "nodeName": "node", "containers": [{"name": "app", "image": "app"}],
            "volumes": [{"name": "tls", "projected": {"sources": [{"podCertificate": source}]}}]}})
}

/// For a pod that has been created.
pub fn pod_request(name: &str, pod: &Value, signer: &str, seconds: u64) -> Value {
    let (key, uid) = (
        KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap(),
        pod["metadata"]["uid"].as_str().unwrap(),
    );
    json!({"apiVersion": "certificates.k8s.io/v1alpha1", "kind": "PodCertificateRequest",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"signerName": format!("service-ca.dev/{signer}"), "podName": pod["metadata"]["name"], "podUID": uid,
            "serviceAccountName": "web", "serviceAccountUID": "1", "nodeName": "node", "nodeUID": "2",
            "maxExpirationSeconds": seconds,
            "pkixPublicKey": BASE64_STANDARD.encode(key.subject_public_key_info()),
            "proofOfPossession": BASE64_STANDARD.encode(key.sign(uid.as_bytes()).unwrap())}})
}
