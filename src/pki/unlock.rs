//! Opens PKCS#12 files and encrypted keys.

use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, block_padding::Pkcs7};
use p12_keystore::{Pkcs12Archive, error::Error as Pkcs12Error};
use pkcs8::EncryptedPrivateKeyInfoRef;
use zeroize::Zeroizing;

use super::pem::{self, Block, Kind, PemError};
use super::{der, pkcs12, text};

/// Thrice what OWASP asks of PBKDF2. A file that asks for more could keep us busy for hours.
const MAX_ROUNDS: u64 = 2_000_000;

type Plain = Zeroizing<Vec<u8>>;

/// The certificates and keys of a file, with nothing encrypted. A plain file comes back as it is.
pub fn unlock(file: &[u8], passphrase: Option<&str>) -> Result<Plain, UnlockError> {
    let needed = || passphrase.ok_or(UnlockError::NoPassphrase);
    match Kind::of_binary(file) {
        Kind::Pkcs12 => return open_pkcs12(file, passphrase),
        Kind::EncryptedKey => return decrypt_pkcs8(file, needed()?),
        _ => {}
    }
    let text = text(file);
    let mut keys = Zeroizing::new(String::new());
    for block in pem::blocks(&text).filter(|block| block.kind() == Kind::EncryptedKey) {
        let key = match block.cipher() {
            Some(_) => decrypt_traditional(&block, needed()?)?,
            None => decrypt_pkcs8(&block.decode()?, needed()?)?,
        };
        keys.push_str(&Zeroizing::new(pem::encode("PRIVATE KEY", &key)));
    }
    Ok(Zeroizing::new(if keys.is_empty() {
        file.to_vec()
    } else {
        [&*text, &keys].concat().into()
    }))
}

/// As [`unlock`], but an encrypted key beside PEM certificates needs no passphrase.
pub fn unlock_certificates(file: &[u8], passphrase: Option<&str>) -> Result<Plain, UnlockError> {
    match Kind::of_binary(file) {
        Kind::Pkcs12 => open_pkcs12(file, passphrase),
        _ => Ok(Zeroizing::new(file.to_vec())),
    }
}

/// Whether this is PKCS#12, JKS or JCEKS.
pub fn is_key_store(file: &[u8]) -> bool {
    matches!(Kind::of_binary(file), Kind::Pkcs12 | Kind::JavaKeyStore)
}

fn open_pkcs12(file: &[u8], passphrase: Option<&str>) -> Result<Plain, UnlockError> {
    check_rounds(file, 0)?;
    let open = |passphrase| Pkcs12Archive::from_pkcs12(file, passphrase);
    let opened = match passphrase {
        Some(given) => open(given),
        None => open("").or_else(|_| open(pkcs12::PASSWORD)),
    };
    let archive = opened.map_err(|error| match (error, passphrase) {
        (Pkcs12Error::MacError(_), None) => UnlockError::NoPassphrase,
        (Pkcs12Error::MacError(_), Some(_)) => UnlockError::WrongPassphrase,
        _ => UnlockError::Pkcs12,
    })?;
    let mut plain = Zeroizing::new(Vec::new());
    for bag in &archive.certs {
        plain.extend(pem::encode("CERTIFICATE", bag.cert.as_der()).bytes());
    }
    for bag in &archive.keys {
        plain.extend(Zeroizing::new(pem::encode("PRIVATE KEY", bag.key.as_der())).bytes());
    }
    Ok(plain)
}

fn decrypt_pkcs8(der: &[u8], passphrase: &str) -> Result<Plain, UnlockError> {
    check_rounds(der, 0)?;
    let info = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| UnlockError::Cipher)?;
    info.encryption_algorithm.pbes2().ok_or(UnlockError::Cipher)?;
    let key = info.decrypt(passphrase).map_err(|_| UnlockError::WrongPassphrase)?;
    Ok(Zeroizing::new(key.as_bytes().to_vec()))
}

/// What `openssl genrsa -aes256` wrote before OpenSSL 3.
fn decrypt_traditional(block: &Block, passphrase: &str) -> Result<Plain, UnlockError> {
    fn decrypt<C: BlockCipherDecrypt + KeyInit>(
        passphrase: &str,
        iv: &[u8],
        data: &[u8],
    ) -> Option<Vec<u8>> {
        let mut key = Zeroizing::new(vec![0; C::key_size()]);
        evpkdf::evpkdf::<md5::Md5>(passphrase.as_bytes(), iv.get(..8)?, 1, &mut key);
        cbc::Decryptor::<C>::new_from_slices(&key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
    }
    let (cipher, iv) = block.cipher().ok_or(UnlockError::Cipher)?;
    let decrypt = match cipher {
        "AES-128-CBC" => decrypt::<aes::Aes128>,
        "AES-192-CBC" => decrypt::<aes::Aes192>,
        "AES-256-CBC" => decrypt::<aes::Aes256>,
        "DES-EDE3-CBC" => decrypt::<des::TdesEde3>,
        _ => return Err(UnlockError::Cipher),
    };
    let iv = hex::decode(iv).map_err(|_| UnlockError::Cipher)?;
    let key = decrypt(passphrase, &iv, &block.decode()?).map(Zeroizing::new);
    // This format has no check, and one wrong passphrase in 256 gives valid padding.
    key.filter(|key| Kind::of_binary(key) == Kind::PrivateKey).ok_or(UnlockError::WrongPassphrase)
}

/// In every key derivation of these formats, the number of rounds follows the salt.
fn check_rounds(value: &[u8], depth: usize) -> Result<(), UnlockError> {
    let parts = der::loose_children(value).filter(|_| depth < 16).unwrap_or_default();
    for pair in parts.windows(2) {
        if let [[0x04, ..], [0x02, _, digits @ ..]] = pair {
            let add =
                |sum: u64, digit: &u8| sum.saturating_mul(256).saturating_add((*digit).into());
            if digits.iter().fold(0, add) > MAX_ROUNDS {
                return Err(UnlockError::Rounds);
            }
        }
    }
    parts.into_iter().try_for_each(|part| check_rounds(part, depth + 1))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnlockError {
    #[error("it is encrypted with a passphrase")]
    NoPassphrase,
    #[error("the passphrase does not open it")]
    WrongPassphrase,
    #[error(
        "its key is encrypted with a cipher that is not supported: `openssl pkey -in FILE -aes256 \
         -out NEW` converts it"
    )]
    Cipher,
    #[error(
        "this PKCS#12 file is in BER or uses a cipher that is not supported: `openssl pkcs12 \
         -legacy -in FILE -out NEW.pem` converts it"
    )]
    Pkcs12,
    #[error("its passphrase is stretched over more than the limit of {MAX_ROUNDS} rounds")]
    Rounds,
    #[error("its key is unreadable: {0}")]
    Pem(#[from] PemError),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::workshop::{CA, Workshop};
    use crate::pki::{Certificate, PrivateKey};

    #[test]
    fn every_usual_protection_opens_with_its_passphrase_and_no_other() {
        let shop = Workshop::new();
        shop.certificate("ca", "/CN=ca", None, CA);
        let certificates = Certificate::parse_all(&shop.read("ca.crt")).unwrap();
        for make in [
            "pkey -in ca.key -aes256",
            "pkey -in ca.key -des3",
            "pkcs8 -topk8 -in ca.key -outform DER",
            "pkcs8 -topk8 -in ca.key -v2prf hmacWithSHA1 -v2 aes128",
            "ec -in ca.key -aes128",
            "ec -in ca.key -aes256",
            "ec -in ca.key -des3",
            "pkcs12 -export -in ca.crt -inkey ca.key",
            "pkcs12 -export -in ca.crt -inkey ca.key -legacy",
        ] {
            shop.run(&format!("openssl {make} -passout pass:word -out locked"));
            let file = shop.read("locked");
            assert_eq!(unlock(&file, None), Err(UnlockError::NoPassphrase), "{make}");
            assert_eq!(unlock(&file, Some("other")), Err(UnlockError::WrongPassphrase), "{make}");
            let plain = unlock(&file, Some("word")).unwrap();
            let key = PrivateKey::parse(&plain).unwrap();
            assert_eq!(key.public_key(), certificates[0].public_key(), "{make}");
            if is_key_store(&file) {
                assert_eq!(Certificate::parse_all(&plain).unwrap(), certificates);
            }
        }
    }

    #[test]
    fn a_store_without_a_secret_passphrase_opens_and_an_endless_one_is_refused() {
        let shop = Workshop::new();
        shop.certificate("ca", "/CN=ca", None, CA);
        let store = |options| {
            shop.run(&format!("openssl pkcs12 -export -nokeys -in ca.crt {options} -out p12"));
            unlock_certificates(&shop.read("p12"), None).map(|plain| plain.to_vec())
        };
        assert_eq!(store("-passout pass:"), Ok(shop.read("ca.crt")));
        assert_eq!(store("-passout pass:changeit"), Ok(shop.read("ca.crt")));
        assert_eq!(
            store("-passout pass: -iter 2000001 -nomac -certpbe AES-128-CBC"),
            Err(UnlockError::Rounds)
        );
    }
}
