//! Pins each version of each type. If this fails, stores in use no longer open.

use serde_json::{Value, json};

use super::{authorities::State, token_log::TokenEdits, tokens::Role, *};
use crate::{
    pki::RevocationReason,
    store::{GapCause, Head, Revocation},
};

/// Asserts that every encoding reads as `json`, and that the last one is what is written today.
#[track_caller]
fn pin<T: Stored>(encodings: &[&str], json: &Value) {
    let bytes = |text: &str| hex::decode(text.replace([' ', '\n'], "")).unwrap();
    for encoding in encodings {
        assert_eq!(&serde_json::to_value(decode::<T>(&bytes(encoding)).unwrap()).unwrap(), json);
    }
    let parsed: T = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(
        hex::encode(encode(&parsed).unwrap()),
        hex::encode(bytes(encodings.last().unwrap()))
    );
}

fn with(mut value: Value, changes: Value) -> Value {
    json_patch::merge(&mut value, &changes);
    value
}

#[test]
fn records_and_events_keep_their_encodings() {
    let fields = "12414141414141414141414141414141414141 023000 08aaaaaaaaaaaaaaaa 0172 0204 ac02";
    let record = json!({"serial": "41".repeat(18), "certificate": "MAA=",
        "authority": "aaaaaaaaaaaaaaaa", "requester": "r",
        "issued_at": "1970-01-01T00:00:01.000000002Z", "generation": 300, "lifetime": null,
        "acme_account": null, "member": null, "first": null});
    pin::<Record>(
        &[&format!("01 {fields}"), &format!("02 {fields} 00 00"), &format!("03 {fields} 00000000")],
        &record,
    );
    for (bytes, member) in [("00", json!({"machine": "m"})), ("01", json!({"subject": "m"}))] {
        let record = with(record.clone(), json!({"member": member}));
        pin::<Record>(&[&format!("03 {fields} 00 00 01{bytes}016d 00")], &record);
    }
    let first = "42".repeat(18);
    let renewed = with(record.clone(), json!({"first": first}));
    pin::<Record>(&[&format!("03 {fields} 00 00 00 0112{first}")], &renewed);
    pin::<Record>(
        &[&format!("02 {fields} 010a 010161"), &format!("03 {fields} 010a 010161 00 00")],
        &with(record, json!({"lifetime": 5, "acme_account": "a"})),
    );

    let revocation = json!({"at": "1970-01-01T00:00:01Z", "reason": "superseded", "by": "b"});
    pin::<Revocation>(&["01 0200 03 0162"], &revocation);

    let fields = "0200 0161 0162 01 0163 010164 0165 0166";
    let event = json!({"time": "1970-01-01T00:00:01Z", "actor": "a", "action": "b", "refused": true,
        "subject": "c", "names": ["d"], "reason": "e", "peer": "f", "repeats": 0});
    pin::<Event>(&[&format!("01 {fields}"), &format!("02 {fields} 00")], &event);
    pin::<Event>(&[&format!("02 {fields} 07")], &with(event, json!({"repeats": 7})));
}

#[test]
fn the_control_record_keeps_its_encodings() {
    let head = json!({"version": 1, "authorities_version": 2, "revocations": 3, "frozen": true,
        "restored": false, "gap": null});
    pin::<Head>(&["01 01020301", "02 01020301 00 00"], &head);
    let gap = json!({"restored": true, "gap": {"cause": "failover", "at": "1970-01-01T00:00:01Z"}});
    pin::<Head>(&["02 01020301 01 01020200"], &with(head.clone(), gap));

    let hash = "11".repeat(32);
    let salt = "22".repeat(16);
    let fields = format!("0174 20{hash} 02 010161 01 0200 010400 0110{salt}");
    let token = json!({"name": "t", "hash": hash, "role": "admin", "allowed": ["a"],
        "allow_client_auth": true, "created_at": "1970-01-01T00:00:01Z",
        "expires_at": "1970-01-01T00:00:02Z", "salt": salt, "rate": null, "old_secret": null,
        "revision": 0, "allowed_subjects": [], "allowed_uris": [], "acme_key": null,
        "account_keys": {}, "acme_origin": null, "old_acme_key": null,
        "max_lifetime": null, "method": "secret", "is_first_of_its_name": false,
        "unconstrained_uris": false});
    let mut joining = with(token.clone(), json!({"max_lifetime": 5, "is_first_of_its_name": true}));
    joining["method"] = json!({"join": {"secret_hash": hash,
        "since": "1970-01-01T00:00:01Z", "uses": 2, "within": 3,
        "renew_expired": 4}});
    pin::<Token>(
        &[&format!("03 {fields} 000000000000000000 010a 01 20{hash} 0200 02 03 08 01 00")],
        &joining,
    );
    let mut oidc = token.clone();
    oidc["method"] = json!({"oidc": {"issuer": "i", "audience": "a", "claims": ["c"], "keys": "k",
        "roots": null, "templates": [["name", "n"], ["uri", "u"], ["subject", "s"]]}});
    let method = "02 0169 0161 010163 01016b 00 03 00016e 010175 020173";
    pin::<Token>(&[&format!("03 {fields} 000000000000000000 00 {method} 00 00")], &oidc);
    pin::<Token>(
        &[&format!("03 {fields} 000000000000 01 0162 01016b 0120{hash} 010108 00 00 00 00")],
        &with(
            token.clone(),
            json!({"account_keys": {"b": "k"}, "acme_origin": hash, "old_acme_key": "CA=="}),
        ),
    );
    let later = format!("{fields} 010172 0120{hash}0400 03 010173 010175 010109");
    pin::<Token>(
        &[&format!("02 {later}"), &format!("03 {later} 00000000000000")],
        &with(
            token.clone(),
            json!({"rate": "r",
        "old_secret": [hash, "1970-01-01T00:00:02Z"], "revision": 3, "allowed_subjects": ["s"], "allowed_uris": ["u"],
            "acme_key": "CQ=="}),
        ),
    );
    pin::<Tokens>(
        &["02 00 0108aaaaaaaaaaaaaaaa"],
        &json!({"live": [], "deleted": ["aa".repeat(8)]}),
    );
    pin::<TokenEdits>(
        &["01 02 01 01 03 0161 00"],
        &json!({"settled_at": 2, "growth": -1, "list": [{"version": 3, "name": "a", "token": null}]}),
    );
    pin::<Control>(
        &[
            &format!("01 01020301 0109 01 {fields}"),
            &format!("02 07 02010203010000 0109 4a 02 01 46 02 {fields} 000000000000 00"),
            &format!(
                "02 07 02010203010000 0109 51 02 01 4d 03 {fields} 00000000000000000000000000 00"
            ),
        ],
        &json!([head, [9], {"live": [token], "deleted": []}]),
    );
}

#[test]
fn authorities_keep_their_encodings() {
    let fields = "08aaaaaaaaaaaaaaaa 01 0200 0101 010102 010103 010104
        0108bbbbbbbbbbbbbbbb0105 010172 01 0400 06 010600 010800 0108cccccccccccccccc 0107";
    let authority = json!({"id": "aaaaaaaaaaaaaaaa",
        "state": "active", "since": "1970-01-01T00:00:01Z", "certificate": "AQ==",
        "chain": ["Ag=="], "anchors": ["Aw=="], "key": "BA==",
        "cross": ["bbbbbbbbbbbbbbbb", "BQ=="], "request_ids": ["r"], "unknown_leaves": true,
        "prepared_at": "1970-01-01T00:00:02Z", "prepared_generation": 6,
        "confirmed_at": "1970-01-01T00:00:03Z", "activated_at": "1970-01-01T00:00:04Z",
        "predecessor": "cccccccccccccccc", "ended_generation": 7,
        "only_exposed": false, "inherited": null, "key_uri": null, "reversals": 0,
        "backed_up": false, "replaced_crosses": []});
    pin::<authorities::Authority>(
        &[&format!("03 {fields} 01 01 0101 010102 010175 02 01 0112{}", "41".repeat(18))],
        &with(
            authority.clone(),
            json!({"only_exposed": true, "inherited": ["AQ==", ["Ag=="]],
            "key_uri": "u", "reversals": 2, "backed_up": true,
            "replaced_crosses": ["41".repeat(18)]}),
        ),
    );
    pin::<Authorities>(
        &[
            &format!("01 0163 08 010168 01 {fields}"),
            &format!("02 0163 08 010168 01 40 02 {fields} 00 00 00 00 00 00"),
            &format!("03 0163 08 010168 01 43 03 {fields} 00 00 00 00 00 00 00 00 00 00 00 00 00"),
        ],
        &json!({"ca_id": "c", "generation": 8, "replaces": "h", "list": [authority],
            "banned": [], "exceptions": [], "requests": [], "timeline": null, "foreign_crls": [],
            "jwt_keys": [], "family": null}),
    );
    pin::<Authorities>(
        &["03 0163 08 00 00 00 00 00 00 01 08aaaaaaaaaaaaaaaa 0101
            01 16 01 0101 08aaaaaaaaaaaaaaaa 0200 0400 010102 010175 00"],
        &json!({"ca_id": "c", "generation": 8, "replaces": null, "list": [], "banned": [],
            "exceptions": [], "requests": [], "timeline": null,
            "foreign_crls": [["aaaaaaaaaaaaaaaa", "AQ=="]],
            "jwt_keys": [{"public": "AQ==", "authority": "aaaaaaaaaaaaaaaa",
                "authority_prepared_at": "1970-01-01T00:00:01Z",
                "published_at": "1970-01-01T00:00:02Z", "key": "Ag==", "key_uri": "u"}],
            "family": null}),
    );
    let parent = "0163 02 010101 01010102 01016e 010175 010173 01 010164 0161 03 0200";
    let rest = "01 08aaaaaaaaaaaaaaaa 01 0164 010103";
    let family = json!({"signers": ["aaaaaaaaaaaaaaaa"], "jwt_keys": [["d", ["Aw=="]]],
        "parent": {"ca_id": "c", "generation": 2, "roots": ["AQ=="], "bridges": [["Ag=="]],
            "names": ["n"], "uris": ["u"], "subjects": ["s"], "client_auth": true,
            "trust_domain": "d", "anchor": "a", "taken_in": 3,
            "taken_at": "1970-01-01T00:00:01Z", "restored_at": null}});
    pin::<family::Family>(
        &[&format!("01 01 1d 01 {parent} {rest}"), &format!("01 01 1e 02 {parent} 00 {rest}")],
        &family,
    );
    pin::<family::Family>(
        &[&format!("01 01 20 02 {parent} 01 0400 {rest}")],
        &with(family, json!({"parent": {"restored_at": "1970-01-01T00:00:02Z"}})),
    );
    pin::<timeline::Timeline>(
        &["01 0400 01 0200 06"],
        &json!({"seen": "1970-01-01T00:00:02Z", "leap": ["1970-01-01T00:00:01Z", 3]}),
    );
    let request =
        json!({"csr": "AQ==", "created_at": "1970-01-01T00:00:01Z", "key": "Ag==", "key_uri": "u"});
    pin::<Request>(&["01 0101 0200 010102 010175"], &request);
    let a = "aa".repeat(8);
    let b = "bb".repeat(8);
    let exception =
        json!({"keys": [a], "despite": [b], "until": "1970-01-01T00:00:01Z", "generation": 3});
    let authorities = json!({"ca_id": "c", "generation": 8, "replaces": null, "list": [],
        "banned": [a], "exceptions": [exception], "requests": [], "timeline": null,
        "foreign_crls": [], "jwt_keys": [], "family": null});
    pin::<RecoveryCopy>(
        &[
            &format!("01 2b 02 0163 08 00 00 0108{a} 01 18 01 0108{a} 0108{b} 0200 03 00 0108{b}"),
            &format!(
                "01 2f 03 0163 08 00 00 0108{a} 01 18 01 0108{a} 0108{b} 0200 03 0000000000 0108{b}"
            ),
        ],
        &json!({"authorities": authorities, "deleted_tokens": [b]}),
    );
}

#[test]
fn the_trail_keeps_its_encodings() {
    let hash = "22".repeat(32);
    let link = json!({"key": vec![1; 16], "hash": vec![0x22; 32], "covers": {"revocation": 3},
        "tag": vec![4; 8]});
    let encoding = format!("01 01 {} {hash} 0206 {}", "01".repeat(16), "04".repeat(8));
    pin::<Vec<Link>>(&[&encoding], &json!([link]));
    let key = "05".repeat(16);
    pin::<TrailHead>(
        &[&format!("01 20{hash} 02 0120{hash} 20{hash} 0000 0200 01 016107 00 10{key}")],
        &json!({"secret": hash, "tree": [2, [hash]], "last": hash, "pruned": [0, []],
            "pruned_before": "1970-01-01T00:00:01Z", "series": [{"id": "a", "after": 7}],
            "gap": null, "covered_from": key}),
    );
}

#[test]
fn enums_keep_their_numbers_and_names() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Why(#[serde(with = "Reason")] RevocationReason);
    #[derive(serde::Serialize, serde::Deserialize)]
    struct All([Why; 6], [State; 6], [Role; 4], [GapCause; 3]);
    impl Stored for All {}
    let names = [
        "unspecified key_compromise affiliation_changed superseded cessation_of_operation \
         privilege_withdrawn",
        "prepared active previous trust_only retired compromised",
        "requester auditor admin subordinate",
        "restore recovery failover",
    ];
    let names = names.map(|names| names.split(' ').collect::<Vec<_>>());
    pin::<All>(&["01 000102030405 000102030405 00010203 000102"], &json!(names));
}

#[test]
fn a_later_version_is_refused_as_such() {
    let refusal = decode::<Revocation>(&[2, 2, 0, 3, 0]).err();
    assert!(matches!(refusal, Some(crate::store::StoreError::NewerFormat { found: 2, .. })));
}
