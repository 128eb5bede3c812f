//! Vault's PKI engine on one Raft node. It stores each certificate, with no lease and no audit log.

use std::{fs, time::Duration};

use http::Method;
use serde_json::{Value, json};

use super::{Api, Home, Peer};
use crate::{
    harness::{Run, free_port},
    https::Protocol,
    load::DOMAIN,
    machine::Machine,
    wait::patiently,
};

pub async fn vault(machine: &Machine) -> Peer {
    let mut home = Home::new();
    let (address, cluster) = (home.origin.address, format!("127.0.0.1:{}", free_port()));
    let config = json!({
        "storage": {"raft": {"path": "raft", "node_id": "bench", "performance_multiplier": "1"}},
        "listener": [{"tcp": {
            "address": address,
            "cluster_address": cluster,
            "tls_cert_file": "tls.crt",
            "tls_key_file": "tls.key",
        }}],
        "api_addr": format!("https://{address}"),
        "cluster_addr": format!("https://{cluster}"),
        "disable_mlock": true,
        "log_level": "error",
    });
    home.write("config.json", config);
    fs::create_dir(home.dir.path().join("raft")).unwrap();
    let mut command = home.command("vault");
    command.args(["server", "-config=config.json"]);
    let process = home.serve(machine, command);

    let token = unseal(&home).await;
    home.origin.token = Some(token);
    mount_pki(&home).await;
    let version = home.command("vault").arg("version").run().ok();
    Peer {
        name: format!(
            "Vault {}",
            version.split([' ', ',']).nth(1).unwrap().trim_start_matches('v')
        ),
        process,
        api: Api {
            path: "/v1/pki/sign/bench",
            csr_field: "csr",
            certificate_pointer: "/data/certificate",
        },
        home,
    }
}

/// Returns the root token, which is the cheapest to check, once the node leads.
async fn unseal(home: &Home) -> String {
    let mut api = home.origin.connect(Protocol::Http1).await;
    let shares = json!({"secret_shares": 1, "secret_threshold": 1});
    let secrets = api.call(Method::PUT, "/v1/sys/init", &shares).await;
    api.call(Method::PUT, "/v1/sys/unseal", &json!({"key": secrets["keys"][0]})).await;
    let leading = async {
        let health = "/v1/sys/health?standbycode=200&sealedcode=200";
        while api.call(Method::GET, health, &Value::Null).await["standby"] != false {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    patiently("Vault leads", leading).await;
    secrets["root_token"].as_str().unwrap().into()
}

async fn mount_pki(home: &Home) {
    let mount = json!({"type": "pki", "config": {"max_lease_ttl": "87600h"}});
    let root =
        json!({"common_name": "Vault root", "key_type": "ec", "key_bits": 256, "ttl": "87600h"});
    let role = json!({
        "allowed_domains": [DOMAIN],
        "allow_subdomains": true,
        "key_type": "ec",
        "key_bits": 256,
        "ttl": "2160h",
        "generate_lease": false,
        "no_store": false,
    });
    let mut api = home.origin.connect(Protocol::Http1).await;
    api.call(Method::POST, "/v1/sys/mounts/pki", &mount).await;
    api.call(Method::POST, "/v1/pki/root/generate/internal", &root).await;
    api.call(Method::POST, "/v1/pki/roles/bench", &role).await;
}
