//! delta-rs' errors as Tarn's.

use datafusion::arrow::error::ArrowError;
use deltalake::DeltaTableError;
use tarn_common::{Error, ErrorKind};

/// Converts an error of delta-rs. Failures of the store or of I/O are `Storage`, the rest
/// `Invalid`.
pub fn failed(error: impl Into<DeltaTableError>) -> Error {
    let error = error.into();
    let is_storage = matches!(
        error,
        DeltaTableError::ObjectStore { .. } | DeltaTableError::Io { .. }
    );
    Error::from_source(
        &error,
        if is_storage {
            ErrorKind::Storage
        } else {
            ErrorKind::Invalid
        },
    )
}

/// Whether a file of the log is not valid JSON.
pub fn is_bad_json(error: &DeltaTableError) -> bool {
    let DeltaTableError::KernelError(error) = error else {
        return false;
    };
    let mut error = error;
    while let delta_kernel::Error::Backtraced { source, .. } = error {
        error = source;
    }
    matches!(
        error,
        delta_kernel::Error::Arrow(ArrowError::JsonError(_))
            | delta_kernel::Error::MalformedJson(_)
    )
}
