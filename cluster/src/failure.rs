//! Carries errors between nodes. Ballista passes on only an error's debug text, nested in an error
//! of its own.

use std::fmt::Write;

use datafusion::common::DataFusionError;
use tarn_common::{Error, ErrorKind};

/// The prefix of a packed error.
const MARK: &str = "tarn-error:";

/// Converts a fault of the cluster, as opposed to one of the statement, to a storage error with the
/// message of its root cause.
pub fn cluster_fault(error: impl std::error::Error) -> Error {
    let cause = std::iter::successors(error.source(), |error| error.source()).last();
    Error::of_kind(
        ErrorKind::Storage,
        cause.map_or_else(|| error.to_string(), ToString::to_string),
    )
}

/// Encodes an error's kind, message and help in hexadecimal digits, which no quoting on the way
/// changes.
pub fn packed(error: &Error) -> DataFusionError {
    let json =
        serde_json::to_vec(&(error.kind(), error.message(), error.help())).unwrap_or_default();
    let mut text = MARK.to_owned();
    for byte in json {
        // Writing to a string cannot fail.
        let _ = write!(text, "{byte:02x}");
    }
    DataFusionError::Execution(text)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_error_survives_being_quoted_in_a_report() {
        let error = Error::of_kind(ErrorKind::Denied, "no \"t\"\nhere").with_help(["ask"]);
        let report = format!("task failed: {:?}", packed(&error).to_string());
        let received = unpacked(&report).unwrap();
        assert_eq!(received.kind(), ErrorKind::Denied);
        assert_eq!(received.message(), error.message());
        assert_eq!(received.help(), error.help());
    }

    #[test]
    fn a_report_without_a_whole_packed_error_has_none() {
        assert!(unpacked("connection refused").is_none());
        assert!(unpacked("tarn-error:5b22").is_none());
    }
}
