//! The content of leaves, roots, cross-certificates and CRLs.

use serde_json::json;

use super::clients::Server;
use super::workshop::Workshop;
use super::{HOST, Issued, call, issue, issue_with, split, switch};
use crate::harness::Service;

#[test]
fn every_key_algorithm_serves_in_every_stack_as_a_leaf_and_as_a_root() {
    let service = Service::start(&[]);
    for algorithm in ["ecdsa-p256", "ecdsa-p384", "ed25519", "rsa-2048", "rsa-3072", "rsa-4096"] {
        let issued = issue_with(&service, json!({"dns_names": [HOST], "key_algorithm": algorithm}));
        Server::of(&issued).assert_trusted(&issued.bundle);
    }
    for algorithm in ["ecdsa-p384", "ed25519", "rsa-2048"] {
        let issued = issue(&Service::start(&["--ca-key-algorithm", algorithm]));
        Server::of(&issued).assert_trusted(&issued.bundle);
    }
}

#[test]
fn a_csr_gives_its_key_and_names_and_nothing_else() {
    let (service, shop) = (Service::start(&[]), Workshop::new());
    for curve in ["P-256 -sha384", "P-384 -sha256", "P-521 -sha512"] {
        shop.run(&format!(
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -keyout key \
             -subj /O=system:masters/CN=admin -addext subjectAltName=DNS:*.shop.svc -addext \
             basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign -out csr"
        ));
        let issued = issue_with(&service, json!({"csr_pem": shop.text("csr")}));
        Server::new(&issued.chain, &shop.text("key")).assert_trusted(&issued.bundle);
        verify_strictly(&shop, &issued);
        let shown = shop.run("openssl x509 -in leaf -noout -text");
        assert!(shown.contains("CA:FALSE"), "{shown}");
        for taken in ["masters", "admin", "Certificate Sign", "Client Authentication"] {
            assert!(!shown.contains(taken), "{shown}");
        }
    }
}

#[test]
fn all_that_is_signed_passes_pkilint_and_strict_verification() {
    let (service, shop) = (Service::start(&["--propagation-delay", "0s"]), Workshop::new());
    let longest = [63, 63, 63, 61].map(|length| "a".repeat(length)).join(".");
    let hundred: Vec<_> = (100..200).map(|number| format!("{number}{}", &longest[3..])).collect();
    for request in [
        json!({"dns_names": [HOST], "ip_addresses": ["::1"], "client_auth": true}),
        json!({"dns_names": [HOST], "key_algorithm": "rsa-2048"}),
        json!({"dns_names": hundred, "key_algorithm": "ed25519"}),
        json!({"ip_addresses": ["10.0.0.1"]}),
    ] {
        verify_strictly(&shop, &issue_with(&service, request));
        shop.run("lint_pkix_cert lint --severity WARNING leaf");
    }
    let unnamed =
        issue_with(&service, json!({"dns_names": [longest], "ip_addresses": ["127.0.0.1"]}));
    verify_strictly(&shop, &unnamed);

    let rotated = switch(&service, "RotateAuthority", json!({}));
    verify_strictly(&shop, &rotated);
    shop.write("root", split(&rotated.bundle)[0]);
    shop.write("cross", split(&rotated.chain)[1]);
    shop.run("lint_pkix_cert lint --severity ERROR root");
    shop.run("lint_pkix_cert lint --severity WARNING cross");
    shop.run("lint_pkix_signer_signee_cert_chain lint --severity WARNING root cross");
    shop.run("lint_pkix_signer_signee_cert_chain lint --severity WARNING cross leaf");
}

#[test]
fn openssl_honours_the_crl_of_each_authority() {
    let (service, shop) = (Service::start(&["--propagation-delay", "0s"]), Workshop::new());
    let (old, kept) = (issue(&service), issue(&service));
    let new = switch(&service, "RotateAuthority", json!({}));
    shop.write("bundle", &new.bundle);
    let check = |issued: &Issued| {
        let request = json!({"authority_id": issued.authority});
        let reply = call(&service, "TrustService/GetCrl", request).unwrap();
        shop.write("crl", reply["crlPem"].as_str().unwrap());
        shop.write("leaf", &issued.chain);
        shop.attempt("openssl verify -x509_strict -CAfile bundle -crl_check -CRLfile crl leaf")
    };
    for (issued, reason) in [(&old, "KEY_COMPROMISE"), (&new, "UNSPECIFIED")] {
        check(issued).unwrap();
        let request =
            json!({"serial": issued.serial, "reason": format!("REVOCATION_REASON_{reason}")});
        call(&service, "CertificateService/RevokeCertificate", request).unwrap();
        assert!(check(issued).unwrap_err().contains("certificate revoked"));
    }
    check(&kept).unwrap();

    shop.write("crl.der", service.get(&format!("/crl/{}", old.authority)).bytes);
    let shown = shop.run("openssl crl -inform DER -in crl.der -CAfile bundle -noout -text");
    assert!(shown.contains(&old.serial.to_uppercase()) && shown.contains("Key Compromise"));
    shop.run("lint_crl lint --type CRL --profile PKIX --severity WARNING crl.der");
}

/// Leaves the leaf in the file `leaf`.
#[track_caller]
fn verify_strictly(shop: &Workshop, issued: &Issued) {
    shop.write("leaf", split(&issued.chain)[0]);
    shop.write("chain", &issued.chain);
    shop.write("bundle", &issued.bundle);
    shop.run("openssl verify -x509_strict -purpose sslserver -CAfile bundle -untrusted chain leaf");
}
