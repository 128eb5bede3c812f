//! cfssl at its fastest: no database, no authentication and no log.

use serde_json::json;

use super::{Api, Home, Peer};
use crate::{harness::Run, machine::Machine};

pub fn cfssl(machine: &Machine) -> Peer {
    let home = Home::new();
    let profile = json!({"expiry": "2160h", "usages": ["digital signature", "server auth"]});
    home.write("config.json", json!({"signing": {"default": profile}}));
    let mut command = home.command("cfssl");
    command.args(["serve", "-address=127.0.0.1", &format!("-port={}", home.origin.address.port())]);
    command.args(["-config=config.json", "-loglevel=5", "-ca=ca.crt", "-ca-key=ca.key"]);
    command.args(["-tls-cert=tls.crt", "-tls-key=tls.key"]);

    let version = home.command("cfssl").arg("version").run().ok();
    Peer {
        name: format!("cfssl {}", version.split_whitespace().nth(1).unwrap()),
        process: home.serve(machine, command),
        api: Api {
            path: "/api/v1/cfssl/sign",
            csr_field: "certificate_request",
            certificate_pointer: "/result/certificate",
        },
        home,
    }
}
