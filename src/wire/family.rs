//! The exchange between a child and its parent, in both directions.

use std::{collections::BTreeSet, time::Duration};

use tonic::Status;

use super::{
    parse::{self, duration, each},
    render::{instant, texts},
    status::invalid,
};
use crate::{
    api,
    ca::{Answer, Question, Report, Versions},
    pki::{Certificate, Csr, JWT_KEY_ALGORITHM, PublicKey, chain_pem},
    rotation::{Bridge, JwtKeys, Leaks, Parent, Patterns},
};

/// Whatever a parent asks for, a child neither spins nor falls silent.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub fn request(Question { report, csr, held }: Question) -> api::SyncSubordinateRequest {
    api::SyncSubordinateRequest {
        own_id: report.own_id,
        bundle_sha256: report.bundle_sha256,
        generation: report.generation,
        issues_until: report.issues_until.and_then(instant),
        whole_until: report.whole_until.and_then(instant),
        jwt_keys: ders(&report.jwt_keys),
        ended_serials: texts(&report.ended),
        leaked_serials: texts(&report.leaked),
        csr_pem: csr.map(|csr| csr.to_pem()).unwrap_or_default(),
        crls_version: held.crls,
        jwt_version: held.jwt_keys,
    }
}

pub fn question(request: api::SyncSubordinateRequest) -> Result<Question, Status> {
    let counts = [
        ("jwt_keys", request.jwt_keys.len()),
        ("ended_serials", request.ended_serials.len()),
        ("leaked_serials", request.leaked_serials.len()),
    ];
    if let Some((field, count)) = counts.into_iter().find(|(_, count)| *count > Report::MAX_ITEMS) {
        return Err(invalid(
            field,
            format!("{count} are given; the most is {}", Report::MAX_ITEMS),
        ));
    }
    if request.own_id.len() > Report::MAX_ID_BYTES {
        return Err(invalid("own_id", format!("it is longer than {} bytes", Report::MAX_ID_BYTES)));
    }
    let csr = (!request.csr_pem.is_empty()).then(|| Csr::parse(&request.csr_pem));
    Ok(Question {
        report: Report {
            own_id: request.own_id,
            bundle_sha256: request.bundle_sha256,
            generation: request.generation,
            issues_until: parse::instant("issues_until", request.issues_until)?,
            whole_until: parse::instant("whole_until", request.whole_until)?,
            jwt_keys: keys("jwt_keys", &request.jwt_keys)?,
            ended: each("ended_serials", &request.ended_serials)?,
            leaked: each("leaked_serials", &request.leaked_serials)?,
        },
        csr: csr.transpose().map_err(|error| invalid("csr_pem", error))?,
        held: Versions { crls: request.crls_version, jwt_keys: request.jwt_version },
    })
}

pub fn response(answer: Answer) -> api::SyncSubordinateResponse {
    let Parent { ca_id, restored_at, generation, roots, bridges, patterns, .. } = answer.parent;
    let of_domain = |(domain, keys): (&String, &Vec<PublicKey>)| api::TrustDomainKeys {
        trust_domain: domain.clone(),
        keys: ders(keys),
    };
    api::SyncSubordinateResponse {
        ca_id,
        restored_at: restored_at.and_then(instant),
        generation,
        bundle_pem: chain_pem(&roots),
        cross_paths_pem: bridges.iter().map(|it| chain_pem(&it.certificates())).collect(),
        dropped_key_ids: texts(&Vec::from_iter(answer.leaks.dropped)),
        allowed_again_key_ids: texts(&Vec::from_iter(answer.leaks.allowed_again)),
        issuer_pem: chain_pem(&answer.issuer),
        extensions: answer.extensions,
        certificate_pem: chain_pem(answer.intermediate.as_slice()),
        allowed_names: patterns.names,
        allowed_uris: patterns.uris,
        allowed_subjects: patterns.subjects,
        allow_client_auth: patterns.client_auth,
        trust_domain: patterns.trust_domain.unwrap_or_default(),
        crls_version: answer.versions.crls,
        crls_pem: answer.crls_pem,
        jwt_version: answer.versions.jwt_keys,
        trust_domains: answer.jwt_keys.iter().flat_map(|all| all.iter()).map(of_domain).collect(),
        interval: format!("{}s", answer.interval.as_secs()),
    }
}

/// `held` is what the question had, and `anchor` tells how the parent was verified.
pub fn answer(
    response: api::SyncSubordinateResponse,
    held: &Versions,
    anchor: String,
) -> Result<Answer, Status> {
    let bridge = |pem: &String| {
        let field = "cross_paths_pem";
        Bridge::new(&certificates(field, pem)?).ok_or_else(|| invalid(field, "it has no signer"))
    };
    let of_domain =
        |it: &api::TrustDomainKeys| Ok((it.trust_domain.clone(), keys("trust_domains", &it.keys)?));
    let jwt_keys: JwtKeys =
        response.trust_domains.iter().map(of_domain).collect::<Result<_, Status>>()?;
    let interval = duration("interval", &response.interval)?.unwrap_or_default().unsigned_abs();
    Ok(Answer {
        leaks: Leaks {
            dropped: BTreeSet::from_iter(each("dropped_key_ids", &response.dropped_key_ids)?),
            allowed_again: BTreeSet::from_iter(each(
                "allowed_again_key_ids",
                &response.allowed_again_key_ids,
            )?),
        },
        parent: Parent {
            ca_id: response.ca_id,
            restored_at: parse::instant("restored_at", response.restored_at)?,
            generation: response.generation,
            roots: certificates("bundle_pem", &response.bundle_pem)?,
            bridges: response.cross_paths_pem.iter().map(bridge).collect::<Result<_, _>>()?,
            patterns: Patterns {
                names: response.allowed_names,
                uris: response.allowed_uris,
                subjects: response.allowed_subjects,
                client_auth: response.allow_client_auth,
                trust_domain: Some(response.trust_domain).filter(|it| !it.is_empty()),
            },
            anchor,
            ..Parent::default()
        },
        issuer: certificates("issuer_pem", &response.issuer_pem)?,
        extensions: response.extensions,
        intermediate: certificates("certificate_pem", &response.certificate_pem)?.pop(),
        crls_pem: response.crls_pem,
        jwt_keys: (response.jwt_version != held.jwt_keys).then(|| jwt_keys.into()),
        versions: Versions { crls: response.crls_version, jwt_keys: response.jwt_version },
        interval: interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
    })
}

fn certificates(field: &str, pem: &str) -> Result<Vec<Certificate>, Status> {
    match pem {
        "" => Ok(Vec::new()),
        pem => Certificate::parse_all(pem.as_bytes()).map_err(|error| invalid(field, error)),
    }
}

fn keys(field: &str, ders: &[Vec<u8>]) -> Result<Vec<PublicKey>, Status> {
    let is_fit = |key: &PublicKey| key.algorithm() == Some(JWT_KEY_ALGORITHM);
    let parse = |der: &Vec<u8>| PublicKey::parse(der).filter(is_fit);
    ders.iter().map(|der| parse(der).ok_or_else(|| invalid(field, "it takes P-256 keys"))).collect()
}

fn ders(keys: &[PublicKey]) -> Vec<Vec<u8>> {
    keys.iter().map(|key| key.der().into()).collect()
}
