use jiff::SignedDuration;

use crate::{
    ca::Error,
    pki::{Csr, CsrNameError, KeyAlgorithm, Name, Names, Profile, Usages},
    policy::Request,
};

/// A request for a certificate, in the same form from every way in.
#[derive(Clone)]
pub struct Order {
    /// If empty, the CSR's.
    pub names: Vec<Name>,
    pub key: KeySource,
    pub lifetime: Option<SignedDuration>,
    pub usages: Usages,
    /// For the audit trail.
    pub reason: String,
}

#[derive(Clone)]
pub enum KeySource {
    Csr(Csr),
    Generate(KeyAlgorithm),
}

impl Order {
    /// What policy is asked for.
    pub(super) fn request(&self) -> Result<Request, Error> {
        let names = match &self.key {
            KeySource::Csr(csr) if self.names.is_empty() => {
                Names::new(csr.names()?).map_err(CsrNameError::Listed)?
            }
            _ => Names::new(self.names.clone()).map_err(Error::Names)?,
        };
        Ok(Request { names, usages: self.usages, lifetime: self.lifetime })
    }

    pub(super) fn warnings(&self, granted: &Profile) -> Vec<String> {
        match &self.key {
            KeySource::Csr(csr) => csr.left_out_of(granted),
            KeySource::Generate(_) => Vec::new(),
        }
    }
}
