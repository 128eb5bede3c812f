//! The stored control record, and the part of it that a cluster can keep.

use serde::{Deserialize, Serialize};

use super::{Authorities, Hex, Instant, Nested, Stored, Tokens, stored_enum, v1};
use crate::{
    pki::SealKey,
    store::{self, Result},
};

/// [`store::Control`] as backends keep it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Parts", into = "Parts")]
pub struct Control {
    pub head: Head,
    /// As made by [`Authorities::seal`].
    pub authorities: Vec<u8>,
    pub tokens: Tokens,
}

type Parts = (Nested<Head>, Vec<u8>, Nested<Tokens>);

impl From<Parts> for Control {
    fn from((Nested(head), authorities, Nested(tokens)): Parts) -> Self {
        Self { head, authorities, tokens }
    }
}

impl From<Control> for Parts {
    fn from(Control { head, authorities, tokens }: Control) -> Self {
        (Nested(head), authorities, Nested(tokens))
    }
}

impl Stored for Control {
    const VERSION: u8 = 2;

    fn upgrade(_: u8, bytes: &[u8]) -> Option<Self> {
        let ((head, authorities), rest) = postcard::take_from_bytes::<(v1::Head, _)>(bytes).ok()?;
        Some(Self { head: v1::upgrade(&head)?, authorities, tokens: Tokens::upgrade(1, rest)? })
    }
}

impl Control {
    pub fn open(self, seal: &SealKey) -> Result<store::Control> {
        Ok(store::Control {
            head: self.head.into(),
            roots: Authorities::open(&self.authorities, seal)?.try_into()?,
            tokens: self.tokens.try_into()?,
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub version: u64,
    pub authorities_version: u64,
    pub revocations: u64,
    pub frozen: bool,
    #[serde(default)]
    pub restored: bool,
    #[serde(default)]
    pub gap: Option<Gap>,
}

impl Stored for Head {
    const VERSION: u8 = 2;
}

impl Head {
    pub fn is_empty(&self) -> bool {
        self.version == 0
    }
}

impl From<Head> for store::Head {
    fn from(head: Head) -> Self {
        let Head { version, authorities_version, revocations, frozen, restored, gap } = head;
        let gap = gap.map(|Gap { cause, at }| store::Gap { cause: cause.into(), at: at.0 });
        Self { version, authorities_version, revocations, frozen, restored, gap }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub(super) cause: GapCause,
    pub(super) at: Instant,
}

impl Stored for Gap {}

stored_enum!(GapCause for store::GapCause { Restore, Recovery, Failover });

impl From<store::Gap> for Gap {
    fn from(store::Gap { cause, at }: store::Gap) -> Self {
        Self { cause: cause.into(), at: Instant(at) }
    }
}

/// The content of the recovery Secret, before it is sealed.
#[derive(Serialize, Deserialize)]
pub struct RecoveryCopy {
    pub authorities: Nested<Authorities>,
    pub deleted_tokens: Vec<Hex<8>>,
}

impl Stored for RecoveryCopy {}
