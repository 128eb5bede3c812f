//! What cannot be made again, sealed so that it can be kept outside the store.

use zeroize::Zeroizing;

use super::{
    Result, Roots, StoreError,
    format::{self, Nested},
};
use crate::{pki::SealKey, policy::TokenId};

const SEAL_CONTEXT: &[u8] = b"recovery";

pub struct RecoveryCopy {
    pub roots: Roots,
    pub deleted_tokens: Vec<TokenId>,
}

impl RecoveryCopy {
    pub fn open(sealed: &[u8], seal: &SealKey) -> Result<Self> {
        let plain = seal.open(SEAL_CONTEXT, sealed).map_err(|_| StoreError::WrongSealKey)?;
        let format::RecoveryCopy { authorities, deleted_tokens } = format::decode(&plain)?;
        let deleted_tokens = deleted_tokens.into_iter().map(Into::into).collect();
        Ok(Self { roots: authorities.0.try_into()?, deleted_tokens })
    }

    /// Each sealing differs, so `earlier` is returned if it will do.
    pub fn seal(&self, earlier: Option<&[u8]>, seal: &SealKey) -> Result<Vec<u8>> {
        let plain = Zeroizing::new(format::encode(&format::RecoveryCopy {
            authorities: Nested((&self.roots).into()),
            deleted_tokens: self.deleted_tokens.iter().map(|id| (*id).into()).collect(),
        })?);
        match earlier {
            Some(earlier) if seal.open(SEAL_CONTEXT, earlier).is_ok_and(|it| it == plain) => {
                Ok(earlier.to_vec())
            }
            _ => Ok(seal.seal(SEAL_CONTEXT, &plain)?),
        }
    }
}
