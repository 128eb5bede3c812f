//! Why a use case did not happen. Each variant holds the facts, and its text names no field or
//! flag: each way in adds those for its own users.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{FamilyError, Halt, Load};
use crate::{
    keys::SignerError,
    pki::{
        AuthorityId, CrlError, CryptoError, CsrNameError, ImportError, Name, NameError, Names,
        PathError, Serial, format_duration,
    },
    policy::{
        Caller, ChildError, MIN_LIFETIME, OidcError, Principal, Rate, Refusal, Role, TemplateError,
    },
    rotation::{AuthorityState, ChangeError, Objection},
    store::{Record, StoreError},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    // Who is calling.
    #[error("no credential was sent")]
    NoCredential,
    #[error("the token is unknown, was deleted, or was given a new secret")]
    UnknownToken,
    #[error("the token {name} has expired, or was given a new secret")]
    TokenExpired { name: String },
    #[error("{0}")]
    BadCredential(String),
    /// Whoever could vouch for a credential is away.
    #[error("{0}")]
    CannotAuthenticate(String),
    #[error("the JWT proves several tokens ({0})")]
    SeveralTokens(String),
    #[error("this way in has no right to act for {0}")]
    NotDelegated(Principal),
    /// A proxy asks for a workload that is not its to ask for, or not ours to serve.
    #[error("{0}")]
    OutsideMesh(String),
    #[error("this needs the role {needed}, and {principal} has {held}")]
    RoleMissing { principal: Principal, held: Role, needed: Role },
    #[error("only its requester or an admin may do that")]
    NotHolder,
    #[error("too many {0} are under way: try again later")]
    Overloaded(Load),
    #[error("{limit}")]
    Limited { limit: Limit, retry_after: Duration },

    // Machines.
    #[error("the join secret is unknown: its token was deleted, or was given a new secret")]
    UnknownJoinSecret,
    #[error("the secret of {name} lets no more machines join: {why}")]
    JoinSecretSpent { name: String, why: &'static str },
    #[error("a join token's secret only gets a machine its first certificate")]
    OnlyJoins,
    #[error("a machine's key only renews its certificate, for the same names, subject and uses")]
    OnlyRenews,
    #[error("the longest lifetime is {} for this machine, unless it joins again", format_duration(*.0))]
    MachineLifetime(SignedDuration),
    #[error("the client's certificate is not on record as that of a machine that joined")]
    UnknownMachine,
    #[error(
        "this machine may no longer renew: one of its certificates was revoked, its key was copied, \
         or its token was deleted"
    )]
    MachineEnded,
    #[error("this machine's certificate expired longer ago than its token allows a renewal")]
    MachineLapsed,
    #[error("this machine has a newer key, so there are two of it, and neither may renew any more")]
    MachineCopied,
    #[error("this machine has got a newer key since this connection was made")]
    OldKey,
    #[error("each certificate of a machine needs a request for a new key")]
    NextKeyNeeded,
    #[error("the machine has its certificate, and must call with that from now on")]
    Enrolled,
    #[error("a machine gets JWTs only for the SPIFFE ID in its own unexpired certificate")]
    NotMachinesId,

    // Certificates.
    #[error(transparent)]
    Names(NameError),
    #[error(
        "a server's certificate needs a DNS name or an address as an alternative name. Only one \
         for client use alone can do with a subject"
    )]
    OnlySubject,
    #[error("an SVID has no subject and no other URI, and is for both client and server use")]
    MixedSvid,
    #[error("the key for JWTs has not been made yet")]
    NoJwtKey,
    #[error("the issuer's key, or one above it, was dropped as compromised")]
    DroppedIssuer,
    #[error(transparent)]
    CsrNames(#[from] CsrNameError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Constrained(#[from] Objection),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("the key is a CA's own: make a new one")]
    KeyIsAuthority,
    #[error("the key was revoked as compromised and is never signed again: make a new one")]
    KeyRevoked,
    #[error("the certificate was revoked: ask again with a new key")]
    RekeyRequired,
    #[error("there is no certificate {0} on record that this caller may see")]
    NoSuchCertificate(Serial),
    #[error("the authority {id} is valid from {start} to {end}, and the clock says {now:.0}")]
    IssuerNotValid { id: AuthorityId, start: Timestamp, end: Timestamp, now: Timestamp },
    #[error("{0} has no CRL: its key is not here, and none was imported")]
    NoKey(AuthorityId),
    #[error("{0} has no CRL: its certificate's key usage lacks cRLSign")]
    NoCrlSign(AuthorityId),

    // Roots.
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error("longer than {maximum} bytes")]
    RequestIdTooLong { maximum: usize },
    #[error("it was used for {0}")]
    RequestIdUsed(AuthorityId),
    #[error("{id} is {state}: only a prepared authority can be aborted")]
    NotPrepared { id: AuthorityId, state: AuthorityState },
    #[error("live certificates need {id} {live}. Let them expire, revoke them, or force it")]
    StillNeeded { id: AuthorityId, live: Examples },
    #[error("{older} is older than {id}: retire it first, or force it")]
    NotOldest { id: AuthorityId, older: AuthorityId },
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Crl(#[from] CrlError),
    #[error(
        "no private key was given, and the certificate is for another key than that of any pending \
         request ({}): have the request from `service-ca csr` signed",
        if .0.is_empty() { "there is none" } else { .0 }
    )]
    NoPendingKey(String),
    #[error(transparent)]
    KeyUri(SignerError),
    #[error("{id} is retired, but its key was not destroyed, so try again: {cause}")]
    KeyStays { id: AuthorityId, cause: String },
    #[error("give the private key or its URI, not both")]
    TwoKeys,
    #[error(
        "this CA runs with --await-issuer, so it makes no root: run `service-ca csr`, have the \
         request signed, and give the certificate to `service-ca import`"
    )]
    MakesNoRoots,
    #[error(
        "an imported intermediate signs here. To stay under its root, run `service-ca csr`, have \
         the request signed, and give the certificate to `service-ca import`. To leave that root \
         for one of this CA's own, rotate with --self-signed"
    )]
    UnderParent,
    #[error(
        "the constraints of the CA that signs are not in strict DER, so a successor cannot inherit \
         them: rotate with --unconstrained, and set --ca-permitted-names first to keep a limit"
    )]
    UnreadableLimits,
    #[error(
        "the issuer has expired or leaked, and nothing is issued until the next is given: beside \
         the server, run `service-ca csr`, have the request signed, and run `service-ca import`. \
         A child gets it from its parent, after a leak of its own only with a new token"
    )]
    AwaitingIssuer,
    #[error("a trust-only root takes no key")]
    KeyForTrustOnly,
    #[error("its name constraints permit none of this service's own names ({0})")]
    EndpointNotPermitted(Names),
    #[error(
        "this CA may not sign for some managed certificates {0}. Change their names, or force it"
    )]
    CannotRenew(Examples),
    #[error(
        "namespaces hold certificates under this CA with which they could sign for any name, or \
         pose as this service or the API server {0}"
    )]
    HasSubordinates(Examples),
    #[error("the cluster has dropped the imported CA as compromised")]
    DroppedByCluster,
    #[error(transparent)]
    Family(#[from] FamilyError),
    #[error(transparent)]
    Child(#[from] ChildError),

    // Tokens and backups.
    #[error("use 1 to {maximum} letters, digits, dots, dashes and underscores")]
    TokenName { maximum: usize },
    #[error("a requester needs 1 to {} names, subjects or URIs, such as *.shop.svc", Names::MAX)]
    AllowedNamesCount,
    #[error("only a requester is limited to certain names, and an {0} is not")]
    AllowedNamesIgnored(Role),
    #[error("only a requester's token can bind ACME accounts")]
    AcmeRole,
    #[error("the token would never work")]
    TokenLifetime,
    #[error("the shortest lifetime is {}", format_duration(MIN_LIFETIME))]
    MaxLifetime,
    #[error("a token is either for ACME, or for joining, or proved by an OIDC issuer")]
    MixedMethods,
    #[error("only a requester's token can let machines join")]
    JoinRole,
    #[error("it must be more than nothing, and at most a year")]
    JoinWindow,
    #[error("a join token's old secret always stops at once. Machines that have joined need none")]
    JoinOverlap,
    #[error("the token is not for joining")]
    NotForJoining,
    #[error("the token has no OIDC issuer, and cannot get one")]
    NotForOidc,
    #[error("the token is proved by a JWT, and has no secret")]
    NoSecret,
    #[error(transparent)]
    Oidc(#[from] OidcError),
    #[error("{0}")]
    OidcKeys(&'static str),
    #[error("it is larger than 64 KiB: give only the issuer's root")]
    OidcRoots,
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("it is empty, and the backup holds the CA's keys")]
    EmptyPassphrase,
    #[error(
        "it is too easy to guess, and the backup holds the CA's keys: use 12 or more characters \
         with no pattern, such as from `openssl rand -base64 32`"
    )]
    TrivialPassphrase,
    #[error("this CA encrypts its backups only to its own recipients, so give none")]
    OnlyToRecipients,

    // The CA itself.
    #[error("{0}")]
    Halted(Halt),
    #[error("the database no longer holds this CA: restore it, or restart to accept what it holds")]
    CaLost,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Signer(#[from] SignerError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
    #[error("a task of the service has failed")]
    TaskFailed,
}

/// The errors that a caller handles alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Invalid,
    Unauthenticated,
    Denied,
    NotFound,
    AlreadyExists,
    Precondition,
    Limited,
    Overloaded,
    Unavailable,
    Internal,
}

impl Error {
    pub(super) fn role_missing(caller: &Caller, needed: Role) -> Self {
        Self::RoleMissing { principal: caller.principal.clone(), held: caller.role, needed }
    }

    pub fn kind(&self) -> ErrorKind {
        use {Error::*, ErrorKind as Kind};
        match self {
            NoCredential | UnknownToken | TokenExpired { .. } | BadCredential(_) => {
                Kind::Unauthenticated
            }
            SeveralTokens(_) => Kind::Unauthenticated,
            UnknownJoinSecret | JoinSecretSpent { .. } | UnknownMachine | OldKey => {
                Kind::Unauthenticated
            }
            MachineEnded | MachineLapsed | MachineCopied => Kind::Unauthenticated,
            OnlyJoins | OnlyRenews | MachineLifetime(_) | NotMachinesId => Kind::Denied,
            NextKeyNeeded | Enrolled | NoSecret => Kind::Precondition,
            MaxLifetime | MixedMethods | JoinRole | JoinWindow | JoinOverlap => Kind::Invalid,
            NotForJoining | NotForOidc | Oidc(_) | OidcKeys(_) | OidcRoots => Kind::Invalid,
            Template(_) | TrivialPassphrase | OnlyToRecipients => Kind::Invalid,
            Refused(Refusal::LifetimeTooShort | Refusal::LifetimeTooLong { .. }) => Kind::Invalid,
            OnlySubject | DroppedIssuer | Refused(Refusal::CommonName(_) | Refusal::Country) => {
                Kind::Invalid
            }
            Path(_) | MixedSvid | Refused(Refusal::NoSpiffeId | Refusal::Svid(..)) => Kind::Invalid,
            Refused(Refusal::NoTrustDomain) => Kind::Precondition,
            RoleMissing { .. } | NotHolder | NotDelegated(_) | OutsideMesh(_) | Refused(_) => {
                Kind::Denied
            }
            Names(_) | CsrNames(_) | Constrained(_) | KeyIsAuthority | KeyRevoked => Kind::Invalid,
            RequestIdTooLong { .. } | RequestIdUsed(_) | Import(_) | Crl(_) => Kind::Invalid,
            KeyForTrustOnly | EndpointNotPermitted(_) | Child(_) => Kind::Invalid,
            TokenName { .. } | AllowedNamesCount | AllowedNamesIgnored(_) => Kind::Invalid,
            AcmeRole | TokenLifetime | EmptyPassphrase | DroppedByCluster => Kind::Invalid,
            NoSuchCertificate(_) | Change(ChangeError::Unknown(_) | ChangeError::NoRequest(_)) => {
                Kind::NotFound
            }
            RekeyRequired | NoKey(_) | NoCrlSign(_) | Change(_) => Kind::Precondition,
            NotPrepared { .. } | StillNeeded { .. } | NotOldest { .. } => Kind::Precondition,
            CannotRenew(_) | MakesNoRoots | UnderParent | UnreadableLimits => Kind::Precondition,
            Signer(SignerError::Unfit(_)) => Kind::Precondition,
            Family(FamilyError::NoSuchChild) => Kind::NotFound,
            HasSubordinates(_) | Family(_) => Kind::Precondition,
            NoPendingKey(_) | KeyUri(_) | TwoKeys => Kind::Invalid,
            Limited { .. } => Kind::Limited,
            Overloaded(_) => Kind::Overloaded,
            Halted(_) | CaLost | IssuerNotValid { .. } | AwaitingIssuer => Kind::Unavailable,
            Signer(SignerError::Crypto(_)) | Crypto(_) | TaskFailed => Kind::Internal,
            CannotAuthenticate(_) | Signer(_) | KeyStays { .. } | NoJwtKey => Kind::Unavailable,
            Store(error) => store_kind(error),
        }
    }
}

fn store_kind(error: &StoreError) -> ErrorKind {
    use StoreError::*;
    match error {
        BadPageToken => ErrorKind::Invalid,
        TokenExists => ErrorKind::AlreadyExists,
        NoSuchToken => ErrorKind::NotFound,
        LastAdmin | TooManyTokens => ErrorKind::Precondition,
        ForgedTrail | AheadOfTrail { .. } => ErrorKind::Precondition,
        Overloaded => ErrorKind::Overloaded,
        Stale | Conflict | Frozen | DiskFull | WentBack | Unavailable(_) => ErrorKind::Unavailable,
        ForgedControl => ErrorKind::Unavailable,
        _ => ErrorKind::Internal,
    }
}

impl ErrorKind {
    /// Whether the request was turned down, as against not being served.
    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::Overloaded | Self::Unavailable | Self::Internal)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::TaskFailed
    }
}

/// What a caller has had its share of.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Limit {
    #[error("this caller has reached its rate of {0}")]
    Rate(Rate),
    #[error("this caller's token, namespace or address has used up its share of the CA's store")]
    Share,
    #[error("the CA's disk is nearly full, and this caller has used the most of it")]
    DiskShare,
    #[error("the CA's disk is down to its reserve")]
    DiskReserve,
}

/// A count of certificates, and the first few of them.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("({count} in all): {}", first.join(", "))]
pub struct Examples {
    pub count: u64,
    first: Vec<String>,
}

impl Examples {
    const SHOWN: usize = 5;

    pub(super) fn of<'a>(count: u64, records: impl IntoIterator<Item = &'a Record>) -> Self {
        let describe = |Record { serial, certificate, .. }: &Record| {
            let name = certificate.names().first().map(Name::to_string);
            format!("{serial} ({})", name.unwrap_or_else(|| certificate.subject()))
        };
        Self { count, first: records.into_iter().take(Self::SHOWN).map(describe).collect() }
    }

    /// Counts one that has no record.
    pub(super) fn add(&mut self, description: String) {
        self.count += 1;
        self.first.push(description);
        self.first.truncate(Self::SHOWN);
    }
}
