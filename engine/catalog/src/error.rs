//! Why the catalog refused or failed.

use crate::object::Object;

/// Why the catalog refused or failed. A transaction that ends in an error changes nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The name is taken, by this object.
    #[error("{} {} already exists", .0.kind, .0.path.join("."))]
    Exists(Box<Object>),
    /// Something that the change builds on was changed or dropped since it was read.
    #[error("another session changed the objects that this statement uses; run it again")]
    Conflict,
    /// A newer version of Tarn wrote the file.
    #[error("the warehouse has format version {0}, which needs a newer Tarn")]
    Format(i32),
    /// The file could not be read or written.
    #[error("catalog: {0}")]
    Storage(Box<dyn std::error::Error + Send + Sync>),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Storage(Box::new(error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Storage(Box::new(error))
    }
}
