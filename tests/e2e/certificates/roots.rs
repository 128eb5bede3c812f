//! Who trusts whom after a root is replaced.

use serde_json::json;

use super::clients::Server;
use super::workshop::{CA, Workshop};
use super::{call, issue, split, switch};
use crate::harness::Service;

#[test]
fn old_and_new_leaves_verify_against_old_and_new_bundles_in_every_stack() {
    let service = Service::start(&["--propagation-delay", "0s"]);
    let first = issue(&service);
    let second = switch(&service, "RotateAuthority", json!({}));
    let third = switch(&service, "RotateAuthority", json!({}));
    assert_eq!([&first, &second, &third].map(|issued| split(&issued.bundle).len()), [1, 2, 3]);
    for leaf in [&first, &second, &third] {
        let server = Server::of(leaf);
        for bundle in [&first.bundle, &second.bundle, &third.bundle] {
            server.assert_trusted(bundle);
        }
    }
    // The oldest root stands first, for clients that read no further.
    assert_eq!(split(&third.bundle)[0], first.bundle);

    let request = json!({"authority_id": first.authority, "force": true});
    call(&service, "AuthorityService/RetireAuthority", request).unwrap();
    let latest = issue(&service);
    Server::of(&first).assert_distrusted(&latest.bundle);
    Server::of(&second).assert_trusted(&latest.bundle);
    Server::of(&latest).assert_trusted(&second.bundle);
}

#[test]
fn after_a_compromise_no_public_certificate_leads_to_the_leaked_key() {
    let (service, shop) = (Service::start(&["--propagation-delay", "0s"]), Workshop::new());
    shop.certificate("leaked", "/CN=leaked", None, CA);
    let import = json!({"certificate_pem": shop.text("leaked.crt leaked.key")});
    let leaked = switch(&service, "ImportAuthority", import.clone());
    let later = switch(&service, "RotateAuthority", json!({}));

    shop.leaf("unrecorded", "leaked");
    let chain = shop.text("unrecorded.crt") + split(&leaked.chain)[1];
    let unrecorded = Server::new(&chain, &shop.text("unrecorded.key"));
    // Dropping the leaked root alone would not do: the first root has cross-signed it.
    unrecorded.assert_trusted(split(&later.bundle)[0]);

    let request = json!({"compromised_authority_ids": [leaked.authority]});
    call(&service, "AuthorityService/RotateAuthority", request).unwrap();
    let after = issue(&service);
    unrecorded.assert_distrusted(&after.bundle);
    Server::of(&leaked).assert_distrusted(&after.bundle);
    Server::of(&after).assert_trusted(&after.bundle);

    shop.write("public", [&*leaked.chain, &later.chain, &later.bundle, &after.chain].concat());
    shop.write("bundle", &after.bundle);
    shop.attempt("openssl verify -CAfile bundle -untrusted public unrecorded.crt").unwrap_err();

    let trust = json!({"certificate_pem": shop.text("leaked.crt"), "trust_only": true});
    for request in [import, trust] {
        let refusal = call(&service, "AuthorityService/ImportAuthority", request).unwrap_err();
        assert!(refusal.message.contains("compromised"), "{refusal:?}");
    }

    let request = json!({"compromised_authority_ids": [after.authority]});
    let last = switch(&service, "RotateAuthority", request);
    Server::of(&after).assert_distrusted(&last.bundle);
    Server::of(&last).assert_trusted(&last.bundle);
}
