//! Taking over a CA that was made elsewhere.

use jiff::{SignedDuration, Timestamp};
use x509_parser::extensions::ParsedExtension;

use super::constraints::Constraints;
use super::public_key::{KeyKind, UnfitKey};
use super::signature::SignatureError;
use super::{
    Bundle, Certificate, CertificateError, CryptoError, KeyAlgorithm, KeyError, Leaf, Name, Names,
    PrivateKey, Profile, Serial, Unsigned, VerifyError, verify,
};

/// An existing CA that has been shown to sign certificates which verify.
#[derive(Clone, Debug)]
pub struct Imported {
    pub certificate: Certificate,
    pub key: PrivateKey,
    /// What follows a leaf: the path up to but without the root, or OpenShift's `intermediate-ca.crt`.
    pub chain: Vec<Certificate>,
    /// What goes in the bundle: the root, then OpenShift's earlier keys of the same subject.
    pub anchors: Vec<Certificate>,
    /// Unrelated roots in the same file.
    pub others: Vec<Certificate>,
    pub warnings: Vec<String>,
}

impl Imported {
    /// Room for a system's whole set of public roots.
    pub const MAX_BYTES: usize = 512 * 1024;

    /// Reads certificates in any order. Without `key`, the key must be among them.
    pub fn read(
        certificates: &[u8],
        key: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<Self, ImportError> {
        let key = within_limit(key.unwrap_or(certificates))?;
        let file = read_certificates(certificates)?;
        let key = PrivateKey::parse(key)?;
        let all = file.certificates();

        let own = all.iter().filter(|each| each.public_key() == key.public_key());
        let certificate = best(own, now).ok_or(ImportError::WrongKey)?.clone();
        if !certificate.is_ca() {
            return Err(ImportError::NotCa(certificate.subject()));
        }
        let (mut chain, root) = path_to_root(&certificate, all, now)?;
        for (below, ca) in chain.iter().chain([root]).enumerate() {
            check_ca(ca, below, now)?;
        }
        let mut warnings = warnings(&certificate, chain.iter().chain([root]));

        let mut anchors = vec![root.clone()];
        let mut others = Vec::new();
        let unused: Vec<_> =
            all.iter().filter(|each| *each != root && !chain.contains(each)).collect();
        for extra in unused {
            let is_usable = extra.is_ca() && extra.is_valid_at(now);
            // OpenShift keeps one subject for all its roots, and has each sign its neighbour's key.
            let is_sibling = extra.same_subject(root) && extra.names_issuer(root);
            let has_root_key = extra.public_key() == root.public_key();
            if is_usable && is_sibling && !has_root_key {
                anchors.push(extra.clone());
            } else if is_usable && is_sibling && !extra.is_self_signed() {
                chain.push(extra.clone());
            } else if is_usable && !has_root_key && extra.is_self_signed() {
                others.push(extra.clone());
            } else {
                let (subject, serial) = (extra.subject(), extra.serial_hex());
                warnings.push(format!(
                    "left out \"{subject}\" (serial {serial}): it is out of date or not part of the chain"
                ));
            }
        }
        let imported =
            Self { certificate: certificate.clone(), key, chain, anchors, others, warnings };
        imported.sign_trial_leaf(now)?;
        Ok(imported)
    }

    fn sign_trial_leaf(&self, now: Timestamp) -> Result<(), ImportError> {
        let cas = || self.chain.iter().chain(self.anchors.first());
        let names = cas()
            .filter_map(Certificate::constraints)
            .flat_map(Constraints::examples)
            .chain([Name::Dns("trial.invalid".to_owned()), Name::Ip([192, 0, 2, 1].into())])
            .filter_map(|name| Names::new([name]).ok())
            .find(|names| cas().all(|ca| ca.forbids(names).is_none()))
            .ok_or(ImportError::Trial(VerifyError::Constrained))?;
        let key = PrivateKey::generate(KeyAlgorithm::default())?;
        let leaf = Leaf {
            profile: &Profile::server(names.clone(), SignedDuration::ZERO),
            serial: Serial::generate(now)?,
            key: key.public_key(),
            not_before: now,
            not_after: now,
        };
        let leaf = Unsigned::leaf(&self.certificate, &leaf)?.sign_with(&self.key)?;
        let chain = [&[leaf], self.chain.as_slice()].concat();
        verify(&chain, &self.anchors, names.first(), now).map_err(ImportError::Trial)
    }
}

/// Reads CA certificates that are only to be trusted, grouped by subject with a root first.
pub fn read_roots(file: &[u8], now: Timestamp) -> Result<Vec<Vec<Certificate>>, ImportError> {
    let file = read_certificates(file)?;
    let mut groups: Vec<Vec<Certificate>> = Vec::new();
    let mut expired = None;
    for certificate in file.certificates() {
        if !certificate.is_ca() {
            return Err(ImportError::NotCa(certificate.subject()));
        }
        if certificate.not_after() < now {
            expired = Some(ImportError::Expired(certificate.subject(), certificate.not_after()));
            continue;
        }
        match groups
            .iter_mut()
            .find(|group| group.iter().any(|each| each.same_subject(certificate)))
        {
            Some(group) => group.push(certificate.clone()),
            None => groups.push(vec![certificate.clone()]),
        }
    }
    for group in &mut groups {
        group.sort_by_key(|each| !each.is_self_signed());
    }
    expired.filter(|_| groups.is_empty()).map_or(Ok(groups), Err)
}

fn read_certificates(file: &[u8]) -> Result<Bundle, ImportError> {
    Ok(Bundle::new(Certificate::parse_all(within_limit(file)?)?))
}

fn within_limit(file: &[u8]) -> Result<&[u8], ImportError> {
    if file.len() > Imported::MAX_BYTES { Err(ImportError::TooLarge) } else { Ok(file) }
}

/// A CA that was renewed or cross-signed has several certificates for one key.
fn best<'a>(
    candidates: impl Iterator<Item = &'a Certificate>,
    now: Timestamp,
) -> Option<&'a Certificate> {
    candidates.max_by_key(|each| {
        (each.is_ca(), each.is_valid_at(now), each.is_self_signed(), each.not_after())
    })
}

/// The intermediates from `start` upward, and their root.
fn path_to_root<'a>(
    start: &'a Certificate,
    all: &'a [Certificate],
    now: Timestamp,
) -> Result<(Vec<Certificate>, &'a Certificate), ImportError> {
    let mut path = Vec::new();
    let mut current = start;
    while !current.is_self_signed() {
        if path.len() == MAX_INTERMEDIATES {
            return Err(ImportError::TooDeep);
        }
        path.push(current.clone());
        let parent = best(all.iter().filter(|each| current.is_signed_by(each)), now);
        current = parent.ok_or_else(|| why_no_parent(current, all))?;
    }
    Ok((path, current))
}

/// The most that webpki follows.
const MAX_INTERMEDIATES: usize = 6;

fn why_no_parent(child: &Certificate, all: &[Certificate]) -> ImportError {
    let Some(named) = all.iter().find(|each| *each != child && child.names_issuer(each)) else {
        return ImportError::BrokenChain { subject: child.subject(), issuer: child.issuer() };
    };
    match (named.public_key().check(), child.check_signature(named)) {
        (Err(unfit), _) => ImportError::UnfitKey(named.subject(), unfit),
        (_, checked) => {
            ImportError::Signature(child.subject(), checked.err().unwrap_or(SignatureError::Wrong))
        }
    }
}

/// What OpenSSL and Go demand of each CA in a path. webpki asks none of it of a root.
fn check_ca(ca: &Certificate, cas_below: usize, now: Timestamp) -> Result<(), ImportError> {
    let subject = ca.subject();
    let unfit = |cause| Err(ImportError::Unfit(ca.subject(), cause));
    let x509 = ca.x509().ok_or(CertificateError::Malformed)?;
    let is_obscure = x509.extensions().iter().any(|extension| {
        let parsed = extension.parsed_extension();
        extension.critical
            && matches!(
                parsed,
                ParsedExtension::UnsupportedExtension { .. } | ParsedExtension::ParseError { .. }
            )
    });
    if !ca.is_ca() {
        Err(ImportError::NotCa(subject))
    } else if now < ca.not_before() {
        Err(ImportError::NotYetValid(subject, ca.not_before()))
    } else if now >= ca.not_after() {
        Err(ImportError::Expired(subject, ca.not_after()))
    } else if !ca.signs_certificates() {
        unfit("its key usage lacks keyCertSign")
    } else if !ca.allows_server_auth() {
        unfit("its extended key usage lacks serverAuth")
    } else if ca.path_limit().is_some_and(|limit| (limit as usize) < cas_below) {
        unfit("its path length limit forbids the intermediates below it")
    } else if is_obscure {
        unfit("it has a critical extension that clients do not know")
    } else {
        ca.public_key().check().map_err(|cause| ImportError::UnfitKey(subject, cause))
    }
}

fn warnings<'a>(issuer: &Certificate, path: impl Iterator<Item = &'a Certificate>) -> Vec<String> {
    let mut warnings = Vec::new();
    for ca in path {
        let findings = [
            (
                ca == issuer && !ca.signs_crls(),
                "lacks the key usage cRLSign, so it can publish no CRL",
            ),
            (ca.is_constrained(), "has name constraints: names outside them will be refused"),
            (!ca.allows_client_auth(), "does not allow client authentication"),
            (
                ca.key_identifier().is_none(),
                "has no subject key identifier, so strict clients such as Python 3.13 reject it",
            ),
            (
                !ca.has_key_usage(),
                "has no key usage, so strict clients such as Python 3.13 reject it",
            ),
            (ca.public_key().kind() == KeyKind::P521, "has a P-521 key, which some clients reject"),
        ];
        let found = findings.into_iter().filter(|(applies, _)| *applies);
        warnings.extend(found.map(|(_, finding)| format!("\"{}\" {finding}", ca.subject())));
    }
    warnings
}

/// A `String` is the subject of the certificate at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    #[error("the file is larger than the limit of {} KiB", Imported::MAX_BYTES / 1024)]
    TooLarge,
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the private key does not match any of the certificates")]
    WrongKey,
    #[error("\"{0}\" is not a CA certificate: it is a leaf, without the basic constraint CA:TRUE")]
    NotCa(String),
    #[error("\"{0}\" expired at {1}")]
    Expired(String, Timestamp),
    #[error("\"{0}\" is not yet valid: it starts at {1}")]
    NotYetValid(String, Timestamp),
    #[error("the chain is broken: add the certificate of \"{issuer}\", which issued \"{subject}\"")]
    BrokenChain { subject: String, issuer: String },
    #[error("the chain is broken at \"{0}\": {1}")]
    Signature(String, SignatureError),
    #[error("the chain reaches no root within {MAX_INTERMEDIATES} intermediates")]
    TooDeep,
    #[error("\"{0}\" cannot be used: {1}")]
    Unfit(String, &'static str),
    #[error("\"{0}\" cannot be used: {1}")]
    UnfitKey(String, UnfitKey),
    #[error("a trial certificate signed by this CA does not verify: {0}")]
    Trial(VerifyError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
}

impl ImportError {
    pub fn is_about_the_key(&self) -> bool {
        matches!(self, Self::Key(_) | Self::WrongKey)
    }
}

#[cfg(test)]
mod tests;
