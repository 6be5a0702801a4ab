//! Converts the catalog's errors to Tarn's, and builds the errors that several modules return.

use tarn_catalog::Object;
use tarn_common::{Error, ErrorKind, Name};

use super::stored::kind_and_name;

/// Converts an error of the catalog. Anything but a taken name or a conflict is a storage error.
pub fn catalog_error(error: tarn_catalog::Error) -> Error {
    match error {
        tarn_catalog::Error::Exists(object) => already_exists(&object),
        tarn_catalog::Error::Conflict => Error::of_kind(ErrorKind::Conflict, error.to_string()),
        _ => Error::of_kind(ErrorKind::Storage, error.to_string()),
    }
}

pub fn already_exists(object: &Object) -> Error {
    Error::new(format!("{} already exists", kind_and_name(object)))
}

/// The error for losing to a concurrent writer. A statement that returns it is retried.
pub fn conflict() -> Error {
    catalog_error(tarn_catalog::Error::Conflict)
}

/// An error that aborts a transaction. Both the catalog's errors and Tarn's convert to it, so that
/// `?` works on either.
pub struct Abort(Error);

impl From<tarn_catalog::Error> for Abort {
    fn from(error: tarn_catalog::Error) -> Self {
        Self(catalog_error(error))
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

/// The error for a user who does not exist.
pub fn no_user(name: &str) -> Error {
    Error::of_kind(
        ErrorKind::Denied,
        format!("user {} does not exist", Name::new([name])),
    )
}

impl From<Abort> for Error {
    fn from(Abort(error): Abort) -> Self {
        error
    }
}
