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
