//! Errors between nodes. Ballista passes on only their debug text, inside its own.

use std::fmt::Write;

use datafusion::common::DataFusionError;
use tarn_common::{Error, ErrorKind};

const MARK: &str = "tarn-error:";

/// A fault of the cluster, and not of the statement.
pub fn trouble(error: impl std::error::Error) -> Error {
    let cause = std::iter::successors(error.source(), |error| error.source()).last();
    Error::of_kind(
        ErrorKind::Storage,
        cause.map_or_else(|| error.to_string(), ToString::to_string),
    )
}

/// An error in hexadecimal digits, which no quoting on the way changes.
pub fn packed(error: &Error) -> DataFusionError {
    let json =
        serde_json::to_vec(&(error.kind(), error.message(), error.help())).unwrap_or_default();
    DataFusionError::Execution(json.iter().fold(MARK.to_owned(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    }))
}

/// The error that is [`packed`] somewhere in `report`.
pub fn unpacked(report: &str) -> Option<Error> {
    let digits = report
        .split_once(MARK)?
        .1
        .split(|c: char| !c.is_ascii_hexdigit())
        .next()?;
    let bytes =
        (0..digits.len() / 2).map(|at| u8::from_str_radix(&digits[2 * at..2 * at + 2], 16).ok());
    let (kind, message, help): (ErrorKind, String, Option<String>) =
        serde_json::from_slice(&bytes.collect::<Option<Vec<_>>>()?).ok()?;
    Some(Error::of_kind(kind, message).with_help(help))
}
