//! The flags that say which PKCS#11 token holds the CA's keys.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};

use crate::keys::{Pkcs11Signer, Pkcs11Uri, Signer, SoftwareSigner, TokenSettings};

#[derive(clap::Args)]
pub struct Pkcs11Args {
    /// The token (HSM) for the CA's keys, such as
    /// 'pkcs11:token=ca?module-path=/usr/lib/softhsm/libsofthsm2.so'
    // Text, because clap would print a value that it refuses, with any PIN in it.
    #[arg(long, env = "SERVICE_CA_PKCS11", hide_env_values = true, value_name = "URI")]
    pub pkcs11: Option<String>,

    /// The file with the token's user PIN
    #[arg(long, env = "SERVICE_CA_PKCS11_PIN_FILE", value_name = "FILE", requires = "pkcs11")]
    pkcs11_pin_file: Option<PathBuf>,
}

impl Pkcs11Args {
    /// Reads no file, and loads no module yet.
    pub fn signer(&self, makes_keys: bool) -> Result<Arc<dyn Signer>> {
        let Some(uri) = &self.pkcs11 else { return Ok(Arc::new(SoftwareSigner)) };
        let uri: Pkcs11Uri = uri.parse().context("--pkcs11")?;
        let module = uri.module_path.clone();
        let module = module
            .context("--pkcs11 needs the token's library: add ?module-path=/PATH/TO/MODULE.so")?;
        let pin_file = self.pkcs11_pin_file.clone().or(uri.pin_source.clone());
        let pin_file = pin_file.context("--pkcs11 needs --pkcs11-pin-file")?;
        Ok(Arc::new(Pkcs11Signer::new(TokenSettings { uri, module, pin_file }, makes_keys)))
    }
}
