//! Logging the errors that nobody is there to receive.
//!
//! An error's message can quote a row or a secret, and logs are read by people who may not see
//! those. So a log has the kind of every error, and the message only of those that cannot quote
//! one.

use std::fmt::Display;
use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// What a log says of `error`.
pub fn loggable(error: &Error) -> String {
    match error.kind() {
        // These name objects, files and limits.
        ErrorKind::Missing
        | ErrorKind::Denied
        | ErrorKind::Conflict
        | ErrorKind::Resources
        | ErrorKind::Storage => without_tokens(&without_values(error.message())),
        ErrorKind::Invalid | ErrorKind::Internal => "(not logged, since it may quote rows)".into(),
    }
}

/// Puts `?` in place of each word that holds an access token, in any letter case. One that was
/// pasted in the wrong place reads as a name, and so gets into statements and messages.
pub fn without_tokens(text: &str) -> String {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    let mut kept = String::new();
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        // A token is `tarn_`, an id of 12 hexadecimal digits, and a secret.
        let holds_token = word
            .to_lowercase()
            .split("tarn_")
            .skip(1)
            .any(|rest| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 12);
        kept += if holds_token { "?" } else { word };
        kept += &piece[word.len()..];
    }
    kept
}

/// Leaves out what a library has put in quotes, and the values in a path such as
/// `city=Oslo/1.parquet`.
fn without_values(message: &str) -> String {
    let mut kept = String::new();
    let mut characters = message.chars().peekable();
    while let Some(character) = characters.next() {
        // An apostrophe, as in "user's", opens nothing.
        let opens_quotes =
            character == '"' || (character == '\'' && !kept.ends_with(char::is_alphanumeric));
        if opens_quotes {
            // Skip to the last such quote, since the value may contain one itself.
            let rest: String = characters.collect();
            let after = rest.rsplit_once(character).map_or("", |(_, after)| after);
            return kept + "?" + &without_values(after);
        }
        kept.push(character);
        if character == '=' {
            while characters.next_if(|&next| next != '/').is_some() {}
            kept.push('?');
        }
    }
    kept
}

/// Logs a failure that the caller can continue after.
pub trait OrLog<T> {
    /// The value, or else `None` and a warning that says what could not be done, as in "write a
    /// checkpoint".
    fn or_log(self, action: impl Display) -> Option<T>;
}

impl<T, E: Into<Error>> OrLog<T> for Result<T, E> {
    fn or_log(self, action: impl Display) -> Option<T> {
        let warn = |error: E| {
            let error = error.into();
            tracing::warn!(kind = ?error.kind(), error = loggable(&error), "could not {action}");
        };
        self.map_err(warn).ok()
    }
}

/// Deletes a file that may be gone already, and logs any other failure.
pub fn remove_file_or_log(path: &Path) {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
        removed => drop(removed.or_log(format_args!("delete {}", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_reaches_the_log() {
        let storage = |message: &str| loggable(&Error::of_kind(ErrorKind::Storage, message));
        assert_eq!(
            storage("cannot read t/city=New York/1.parquet: gone"),
            "cannot read t/city=?/1.parquet: gone"
        );
        assert_eq!(
            storage("the user's file has 'O'Hara' in \"a\""),
            "the user's file has ? in ?"
        );
        assert_eq!(
            storage("no s.TARN_0123456789AB_ff, or tarn_runs"),
            "no s.?, or tarn_runs"
        );
        assert!(!loggable(&Error::new("INT cannot hold 12345678901")).contains("123"));
    }
}
