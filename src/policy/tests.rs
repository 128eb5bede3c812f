use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;

use super::*;
use crate::pki::{Name, Names, Usages};

const DAY: SignedDuration = SignedDuration::from_hours(24);

fn names(texts: &[&str]) -> Names {
    Names::new(texts.iter().map(|text| text.parse().unwrap())).unwrap()
}

fn policy() -> Policy {
    let endpoint_names = names(&["localhost", "127.0.0.1", "service-ca.pki.svc"]);
    Policy { default_lifetime: DAY, max_lifetime: DAY * 2, endpoint_names }
}

fn caller(role: Role, allowed: &[&str]) -> Caller {
    let token = Token {
        name: "shop".into(),
        hash: [0; 32],
        role,
        allowed: allowed.iter().map(|text| text.parse().unwrap()).collect(),
        allow_client_auth: false,
        created_at: Timestamp::UNIX_EPOCH,
        expires_at: None,
        salt: None,
        old_secret: None,
        revision: 0,
        rate: None,
    };
    Caller::with_token(&token, None)
}

fn request(wanted: &[&str]) -> Request {
    Request { names: names(wanted), lifetime: None, usages: Usages::Server }
}

#[test]
fn a_requester_gets_its_allowed_names_and_no_other() {
    let shop = caller(Role::Requester, &["*.Shop.svc.", "db.example.com", "10.1.2.3/16"]);
    for name in ["web.shop.svc", "a.b.shop.svc", "*.shop.svc", "db.example.com", "10.1.9.9"] {
        assert!(policy().grant(&shop, request(&[name])).is_ok(), "{name}");
    }
    for name in ["shop.svc", "workshop.svc", "web.shop.svc.evil", "*.example.com", "10.2.0.1"] {
        let refusal = policy().grant(&shop, request(&["web.shop.svc", name])).unwrap_err();
        assert_eq!(refusal, Refusal::NameNotAllowed(name.parse().unwrap()));
    }
}

#[test]
fn only_an_admin_gets_a_name_that_matches_the_endpoint() {
    let wide = caller(Role::Requester, &["*.svc", "localhost", "127.0.0.0/8"]);
    let service = Principal::Service { namespace: "pki".into(), name: "service-ca".into() };
    let service = Caller::new(service, Role::Requester, None).allowing("*.pki.svc".parse());
    for name in ["service-ca.pki.svc", "*.pki.svc", "localhost", "127.0.0.1"] {
        let refusal = policy().grant(&wide, request(&[name])).unwrap_err();
        assert_eq!(refusal, Refusal::EndpointName(name.parse().unwrap()));
        assert!(policy().grant(&caller(Role::Admin, &[]), request(&[name])).is_ok());
    }
    assert!(policy().grant(&service, request(&["service-ca.pki.svc"])).is_err());
    assert!(policy().grant(&wide, request(&["other.pki.svc"])).is_ok());
}

#[test]
fn lifetimes_bind_admins_too() {
    let ask = |lifetime| {
        let request = Request { lifetime, ..request(&["web.shop.svc"]) };
        policy().grant(&caller(Role::Admin, &[]), request).map(|grant| grant.profile().lifetime)
    };
    let second = SignedDuration::from_secs(1);
    assert_eq!(ask(None), Ok(DAY));
    assert_eq!(ask(Some(MIN_LIFETIME)), Ok(MIN_LIFETIME));
    assert_eq!(ask(Some(MIN_LIFETIME - second)), Err(Refusal::LifetimeTooShort));
    assert_eq!(ask(Some(DAY * 2 + second)), Err(Refusal::LifetimeTooLong { maximum: DAY * 2 }));
}

#[test]
fn client_certificates_need_their_own_permission() {
    let request = Request { usages: Usages::ServerAndClient, ..request(&["web.shop.svc"]) };
    let refusal = policy().grant(&caller(Role::Requester, &["*.shop.svc"]), request).unwrap_err();
    assert_eq!(refusal, Refusal::ClientAuth);
}

#[test]
fn a_holder_reads_back_from_the_text_in_its_records() {
    let (namespace, name) = (String::from("shop"), String::from("web"));
    for (principal, text) in [
        (Principal::Token(name.clone()), "web"),
        (Principal::Endpoint, "system:endpoint"),
        (
            Principal::Service { namespace: namespace.clone(), name: name.clone() },
            "system:service:shop:web",
        ),
        (Principal::ServiceAccount { namespace, name }, "system:serviceaccount:shop:web"),
    ] {
        assert_eq!(
            (principal.to_string(), Principal::of_requester(text)),
            (text.into(), principal)
        );
    }
}

proptest! {
    #[test]
    fn no_grant_holds_a_name_outside_the_suffix(
        text in r"(\*\.)?((shop|SHOP|svc|xshop|a|\*|)\.?){1,5}",
    ) {
        let Ok(name) = text.parse::<Name>() else { return Ok(()) };
        let spelled = name.to_string();
        let labels: Vec<_> = spelled.split('.').collect();
        let below = labels.len() > 2 && labels.ends_with(&["shop", "svc"]);
        let granted = policy().grant(&caller(Role::Requester, &["*.shop.svc"]), request(&[&text]));
        prop_assert_eq!(granted.is_ok(), below);
    }

    #[test]
    fn a_pattern_reads_back_from_its_text(text in r"(\*\.)?[a-zA-Z0-9.:/*]{0,12}") {
        if let Ok(pattern) = text.parse::<Pattern>() {
            prop_assert_eq!(pattern.to_string().parse::<Pattern>().unwrap(), pattern);
        }
    }
}
