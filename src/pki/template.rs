//! What goes into each thing that is signed, in rcgen's terms.

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CustomExtension,
    DistinguishedName, DnType, IsCa, KeyIdMethod, KeyUsagePurpose, RevokedCertParams, SanType,
    SerialNumber,
};
use time::OffsetDateTime;
use x509_cert::ext::pkix::{self, KeyUsages};
use x509_parser::oid_registry::{OID_X509_EXT_EXTENDED_KEY_USAGE, OID_X509_EXT_NAME_CONSTRAINTS};

use super::content::extension;
use super::{
    BACKDATE, CaProfile, Certificate, Content, CryptoError, Instance, IssuerUrls, Name, PublicKey,
    RevocationReason, Revoked, Serial, Subject,
};

pub fn custom(
    content: &Content,
    urls: &IssuerUrls,
    instance: &Instance<'_>,
) -> Result<CertificateParams, CryptoError> {
    let mut params = blank();
    params.serial_number = Some(SerialNumber::from_slice(&instance.serial.0));
    params.not_before = date(instance.not_before)?;
    params.not_after = date(instance.not_after)?;
    params.is_ca = match content.is_ca {
        true => IsCa::Ca(BasicConstraints::Unconstrained),
        false => IsCa::ExplicitNoCa,
    };
    params.key_identifier_method = KeyIdMethod::PreSpecified(instance.key.identifier());
    params.use_authority_key_identifier_extension = true;
    params.custom_extensions = content.extensions(urls)?;
    Ok(params)
}

pub fn request(names: &[Name]) -> Result<CertificateParams, CryptoError> {
    let mut params = blank();
    for name in Subject::named_after(names).common_names() {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params.subject_alt_names = alternative_names(names)?;
    Ok(params)
}

pub fn blank() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
}

fn alternative_names(names: &[Name]) -> Result<Vec<SanType>, CryptoError> {
    let convert = |name: &Name| match name {
        Name::Dns(name) => Ok(SanType::DnsName(name.as_str().try_into()?)),
        Name::Ip(address) => Ok(SanType::IpAddress(*address)),
    };
    names.iter().map(convert).collect()
}

/// Its subject is blank.
pub fn root(
    key: &PublicKey,
    profile: &CaProfile,
    now: Timestamp,
    end: Timestamp,
) -> Result<CertificateParams, CryptoError> {
    let mut params = authority(key.identifier(), now, end)?;
    params.key_usages.push(KeyUsagePurpose::CrlSign);
    params.custom_extensions = profile.constraints()?.extensions(&IssuerUrls::default())?;
    Ok(params)
}

/// Asks for a CA's extensions, for a signer that copies them. Its subject is blank.
pub fn authority_request(profile: &CaProfile) -> Result<CertificateParams, CryptoError> {
    let (mut params, mut content) = (blank(), profile.constraints()?);
    content.key_usages = KeyUsages::DigitalSignature | KeyUsages::KeyCertSign | KeyUsages::CRLSign;
    params.custom_extensions = content.extensions(&IssuerUrls::default())?;
    let is_ca = pkix::BasicConstraints { ca: true, path_len_constraint: None };
    params.custom_extensions.push(extension(&is_ca, true)?);
    Ok(params)
}

/// Carries `root`'s limits over, so that a client of the signer trusts it no further than its own do.
pub fn cross(
    root: &Certificate,
    now: Timestamp,
    end: Timestamp,
) -> Result<CertificateParams, CryptoError> {
    let mut params = authority(key_identifier(root), now, end)?;
    params.use_authority_key_identifier_extension = true;
    if root.signs_crls() {
        params.key_usages.push(KeyUsagePurpose::CrlSign);
    }
    if let Some(limit) = root.path_limit() {
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(limit.try_into().unwrap_or(u8::MAX)));
    }
    let limits = [OID_X509_EXT_NAME_CONSTRAINTS, OID_X509_EXT_EXTENDED_KEY_USAGE];
    for limit in root.x509().ok_or(CryptoError)?.extensions() {
        if limits.contains(&limit.oid) {
            let oid: Vec<u64> = limit.oid.iter().ok_or(CryptoError)?.collect();
            let mut copy = CustomExtension::from_oid_content(&oid, limit.value.to_vec());
            copy.set_criticality(limit.critical);
            params.custom_extensions.push(copy);
        }
    }
    Ok(params)
}

fn authority(
    id: Vec<u8>,
    now: Timestamp,
    end: Timestamp,
) -> Result<CertificateParams, CryptoError> {
    let mut params = blank();
    params.serial_number = Some(SerialNumber::from_slice(&Serial::generate(now)?.0));
    params.not_before = date(now.min(end).checked_sub(BACKDATE).map_err(|_| CryptoError)?)?;
    params.not_after = date(end)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_identifier_method = KeyIdMethod::PreSpecified(id);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

pub fn crl(
    issuer: &Certificate,
    number: &[u8],
    this_update: Timestamp,
    next_update: Timestamp,
    revoked: &[Revoked],
) -> Result<CertificateRevocationListParams, CryptoError> {
    Ok(CertificateRevocationListParams {
        this_update: date(this_update)?,
        next_update: date(next_update)?,
        crl_number: SerialNumber::from_slice(number),
        issuing_distribution_point: None,
        revoked_certs: revoked.iter().map(crl_entry).collect::<Result<_, _>>()?,
        key_identifier_method: KeyIdMethod::PreSpecified(key_identifier(issuer)),
    })
}

fn crl_entry(revoked: &Revoked) -> Result<RevokedCertParams, CryptoError> {
    use rcgen::RevocationReason as Code;
    Ok(RevokedCertParams {
        serial_number: SerialNumber::from_slice(&revoked.serial.0),
        revocation_time: date(revoked.at)?,
        reason_code: match revoked.reason {
            RevocationReason::Unspecified => None,
            RevocationReason::KeyCompromise => Some(Code::KeyCompromise),
            RevocationReason::AffiliationChanged => Some(Code::AffiliationChanged),
            RevocationReason::Superseded => Some(Code::Superseded),
            RevocationReason::CessationOfOperation => Some(Code::CessationOfOperation),
            RevocationReason::PrivilegeWithdrawn => Some(Code::PrivilegeWithdrawn),
        },
        invalidity_date: None,
    })
}

/// What a CA signs must name its key even if its own certificate does not.
pub fn key_identifier(ca: &Certificate) -> Vec<u8> {
    ca.key_identifier().map_or_else(|| ca.public_key().identifier(), <[u8]>::to_vec)
}

fn date(instant: Timestamp) -> Result<OffsetDateTime, CryptoError> {
    // rcgen panics on a year before 0.
    OffsetDateTime::from_unix_timestamp(instant.as_second().max(0)).map_err(|_| CryptoError)
}
