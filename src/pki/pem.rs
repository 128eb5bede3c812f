//! PEM blocks, found wherever they stand in a text and however its lines end.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use zeroize::Zeroizing;

/// Every block that begins in `text`, including one that is cut off.
pub fn blocks(text: &str) -> impl Iterator<Item = Block<'_>> {
    text.split("-----BEGIN ").skip(1).map(|block| {
        let (label, rest) = block.split_once("-----").unwrap_or((block, ""));
        Block { label, rest }
    })
}

/// Decoded only on demand, so that a damaged block of another kind does no harm.
pub struct Block<'a> {
    label: &'a str,
    rest: &'a str,
}

impl Block<'_> {
    pub fn kind(&self) -> Kind {
        match self.label {
            "CERTIFICATE" | "X509 CERTIFICATE" => Kind::Certificate,
            "CERTIFICATE REQUEST" | "NEW CERTIFICATE REQUEST" => Kind::Request,
            "ENCRYPTED PRIVATE KEY" => Kind::EncryptedKey,
            "TRUSTED CERTIFICATE" => Kind::WithTrustSettings,
            "X509 CRL" => Kind::Crl,
            "PKCS7" | "CMS" => Kind::Pkcs7,
            label if label.ends_with("PUBLIC KEY") => Kind::PublicKey,
            label if !label.ends_with("PRIVATE KEY") => Kind::Other,
            _ if self.rest.trim_start().starts_with("Proc-Type:") => Kind::EncryptedKey,
            _ => Kind::PrivateKey,
        }
    }

    pub fn decode(&self) -> Result<Vec<u8>, PemError> {
        let (body, _) = self.rest.split_once("-----END ").ok_or(PemError::CutOff)?;
        decode_base64(body).ok_or(PemError::NotBase64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Certificate,
    Request,
    Crl,
    PrivateKey,
    EncryptedKey,
    PublicKey,
    Pkcs7,
    WithTrustSettings,
    Other,
}

impl Kind {
    /// What a text holds, for telling a user who gave the wrong file.
    pub fn found_in(text: &str) -> Option<&'static str> {
        blocks(text).find_map(|block| match block.kind() {
            Self::Certificate => Some("a certificate"),
            Self::Request => Some("a certificate request"),
            Self::PrivateKey | Self::EncryptedKey => Some("a private key"),
            Self::Crl => Some("a CRL"),
            Self::PublicKey => Some("a public key"),
            Self::Pkcs7 => Some("a PKCS#7 file (`openssl pkcs7 -print_certs` unpacks it)"),
            Self::WithTrustSettings => Some("a TRUSTED CERTIFICATE (`openssl x509` converts it)"),
            Self::Other => None,
        })
    }
}

pub fn encode(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

/// Ignores white space, which includes the no-break spaces of text copied from a web page.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let mut compact = Zeroizing::new(String::with_capacity(text.len()));
    compact.extend(text.split_whitespace());
    STANDARD_PAD_INDIFFERENT.decode(compact.as_bytes()).ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PemError {
    #[error("a PEM block is cut off: it has no END line")]
    CutOff,
    #[error("a PEM block is damaged: it is not valid base64")]
    NotBase64,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_block_that_is_cut_off_is_an_error_even_before_a_whole_one() {
        let whole = encode("CERTIFICATE", &[7; 99]);
        let text = format!("{}\n{whole}", &whole[..60]);
        let decoded: Vec<_> = blocks(&text).map(|block| block.decode()).collect();
        assert_eq!(decoded, [Err(PemError::CutOff), Ok(vec![7; 99])]);
    }

    proptest! {
        #[test]
        fn layout_and_surrounding_text_change_nothing(
            der: Vec<u8>,
            line_end in "(\r\n|\n|\r| |\n\n| \n\t|\n\u{a0})",
            around in "[^-]{0,20}",
        ) {
            let block = encode("CERTIFICATE", &der).trim_end().replace('\n', &line_end);
            let text = format!("{around}{block}{around}{block}");
            let found: Vec<_> = blocks(&text).map(|block| (block.kind(), block.decode())).collect();
            prop_assert_eq!(found, vec![(Kind::Certificate, Ok(der)); 2]);
        }

        #[test]
        fn no_jumble_decodes_to_more_than_it_holds(
            text in "(-----BEGIN |-----END |-----|PRIVATE KEY|AAAA|=|\n|.){0,20}",
        ) {
            let decoded = blocks(&text).filter_map(|block| block.decode().ok());
            prop_assert!(decoded.map(|der| der.len()).sum::<usize>() <= text.len());
        }
    }
}
