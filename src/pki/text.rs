//! Text on its way in from a file, and on its way out in an error.

use std::borrow::Cow;

/// The text of a file: UTF-8, or what its byte-order mark says.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// A user's text, made fit for an error: quoted, escaped and cut short.
pub fn quote(text: &str) -> String {
    // A key, a token or a URL with a password, pasted into the wrong field.
    let has_password = text.contains(':') && text.contains('@');
    if text.contains("-----") || text.contains("sca_") || has_password {
        return "(text that may hold a secret)".to_owned();
    }
    match text.char_indices().nth(MAX_QUOTED).and_then(|(end, _)| text.get(..end)) {
        Some(start) => format!("{start:?}..."),
        None => format!("{text:?}"),
    }
}

/// Enough to tell which input is meant.
const MAX_QUOTED: usize = 48;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_picks_the_encoding_and_is_dropped() {
        for file in [&b"ab"[..], b"\xef\xbb\xbfab", b"\xff\xfea\0b\0", b"\xfe\xff\0a\0b"] {
            assert_eq!(text(file), "ab");
        }
    }

    #[test]
    fn quoted_text_is_escaped_short_and_free_of_secrets() {
        assert_eq!(quote("a\n\x1b[2J"), r#""a\n\u{1b}[2J""#);
        assert_eq!(quote(&"é".repeat(999)), format!("\"{}\"...", "é".repeat(48)));
        for text in ["-----BEGIN PRIVATE KEY-----\nhush", "sca_hush", "https://me:hush@host"] {
            assert!(!quote(text).contains("hush"));
        }
    }
}
