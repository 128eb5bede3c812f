//! Pins format 1, in a store and in a backup. If this fails, stores in use no longer open.

use super::{
    authorities::{Authority, Key, State},
    entries::{Reason, Role},
    scalars::Der,
    *,
};

#[track_caller]
fn pin<T: Serialize + DeserializeOwned>(value: T, stored: &str, json: &str) {
    assert_eq!(hex::encode(encode(&value).unwrap()), stored.replace([' ', '\n'], ""));
    assert_eq!(serde_json::to_string(&value).unwrap(), json.replace([' ', '\n'], ""));
    let decoded: T = decode(&encode(&value).unwrap()).unwrap();
    let parsed: T = serde_json::from_str(json).unwrap();
    assert_eq!(encode(&decoded).unwrap(), encode(&parsed).unwrap());
}

fn time(second: i64) -> Instant {
    Instant(jiff::Timestamp::from_second(second).unwrap())
}

#[test]
fn records_and_events_keep_their_encoding() {
    let record = Record {
        serial: Hex([0x41; 18]),
        certificate: Der(vec![0x30, 0]),
        authority: Hex([0xaa; 8]),
        requester: "r".into(),
        issued_at: Instant(jiff::Timestamp::new(1, 2).unwrap()),
        generation: 300,
    };
    pin(
        record,
        "01 12414141414141414141414141414141414141 023000 08aaaaaaaaaaaaaaaa 0172 0204 ac02",
        r#"{"serial": "414141414141414141414141414141414141", "certificate": "MAA=",
            "authority": "aaaaaaaaaaaaaaaa", "requester": "r",
            "issued_at": "1970-01-01T00:00:01.000000002Z", "generation": 300}"#,
    );
    pin(
        Revocation { at: time(1), reason: Reason::Superseded, by: "b".into() },
        "01 0200 03 0162",
        r#"{"at": "1970-01-01T00:00:01Z", "reason": "superseded", "by": "b"}"#,
    );
    let event = Event {
        time: time(1),
        actor: "a".into(),
        action: "b".into(),
        refused: true,
        subject: "c".into(),
        names: vec!["d".into()],
        reason: "e".into(),
        peer: "f".into(),
    };
    pin(
        event,
        "01 0200 0161 0162 01 0163 010164 0165 0166",
        r#"{"time": "1970-01-01T00:00:01Z", "actor": "a", "action": "b", "refused": true,
            "subject": "c", "names": ["d"], "reason": "e", "peer": "f"}"#,
    );
}

#[test]
fn the_control_record_keeps_its_encoding() {
    let token = Token {
        name: "t".into(),
        hash: Hex([0x11; 32]),
        role: Role::Admin,
        allowed: vec!["a".into()],
        allow_client_auth: true,
        created_at: time(1),
        expires_at: Some(time(2)),
        salt: Some(Hex([0x22; 16])),
    };
    let head = Head { version: 1, authorities_version: 2, revocations: 3, frozen: true };
    let (hash, salt) = ("11".repeat(32), "22".repeat(16));
    pin(
        Control { head, authorities: vec![9], tokens: vec![token] },
        &format!("01 01020301 0109 01 0174 20{hash} 02 010161 01 0200 010400 0110{salt}"),
        &format!(
            r#"{{"head": {{"version": 1, "authorities_version": 2, "revocations": 3, "frozen": true}},
                "authorities": [9], "tokens": [{{"name": "t", "hash": "{hash}", "role": "admin",
                "allowed": ["a"], "allow_client_auth": true, "created_at": "1970-01-01T00:00:01Z",
                "expires_at": "1970-01-01T00:00:02Z", "salt": "{salt}"}}]}}"#
        ),
    );
}

#[test]
fn authorities_keep_their_encoding() {
    let authority = Authority {
        id: Hex([0xaa; 8]),
        state: State::Active,
        since: time(1),
        certificate: Der(vec![1]),
        chain: vec![Der(vec![2])],
        anchors: vec![Der(vec![3])],
        key: Some(Key(Der(vec![4]))),
        cross: Some((Hex([0xbb; 8]), Der(vec![5]))),
        request_ids: vec!["r".into()],
        unknown_leaves: true,
        prepared_at: time(2),
        prepared_generation: 6,
        confirmed_at: Some(time(3)),
        activated_at: Some(time(4)),
        predecessor: Some(Hex([0xcc; 8])),
        ended_generation: Some(7),
    };
    pin(
        Authorities {
            ca_id: "c".into(),
            generation: 8,
            replaces: Some("h".into()),
            list: vec![authority],
        },
        "01 0163 08 010168 01 08aaaaaaaaaaaaaaaa 01 0200 0101 010102 010103 010104
         0108bbbbbbbbbbbbbbbb0105 010172 01 0400 06 010600 010800 0108cccccccccccccccc 0107",
        r#"{"ca_id": "c", "generation": 8, "replaces": "h", "list": [{"id": "aaaaaaaaaaaaaaaa",
            "state": "active", "since": "1970-01-01T00:00:01Z", "certificate": "AQ==",
            "chain": ["Ag=="], "anchors": ["Aw=="], "key": "BA==",
            "cross": ["bbbbbbbbbbbbbbbb", "BQ=="], "request_ids": ["r"], "unknown_leaves": true,
            "prepared_at": "1970-01-01T00:00:02Z", "prepared_generation": 6,
            "confirmed_at": "1970-01-01T00:00:03Z", "activated_at": "1970-01-01T00:00:04Z",
            "predecessor": "cccccccccccccccc", "ended_generation": 7}]}"#,
    );
}

#[test]
fn enums_keep_their_numbers_and_names() {
    use Reason::*;
    use State::*;
    pin(
        [
            Unspecified,
            KeyCompromise,
            AffiliationChanged,
            Superseded,
            CessationOfOperation,
            PrivilegeWithdrawn,
        ],
        "01 000102030405",
        r#"["unspecified", "key_compromise", "affiliation_changed", "superseded",
            "cessation_of_operation", "privilege_withdrawn"]"#,
    );
    pin(
        [Prepared, Active, Previous, TrustOnly, Retired, Compromised],
        "01 000102030405",
        r#"["prepared", "active", "previous", "trust_only", "retired", "compromised"]"#,
    );
    pin(
        [Role::Requester, Role::Auditor, Role::Admin],
        "01 000102",
        r#"["requester", "auditor", "admin"]"#,
    );
}
