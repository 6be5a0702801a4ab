//! The durable catalog of Tarn: named objects and what they depend on, in one SQLite file that
//! several processes may share.
//!
//! The catalog keeps names unique and dependencies whole. What an object means is its
//! `definition`, which is opaque here.
//!
//! ```
//! use tarn_catalog::{Catalog, Draft, Kind, ROOT};
//!
//! # let folder = tempfile::tempdir()?;
//! let catalog = Catalog::at(folder.path().join("catalog.db"));
//! catalog.write(|objects| objects.create(&Draft::new(ROOT, Kind::Catalog, "Sales")))?;
//! assert!(catalog.read(|objects| objects.find(ROOT, Kind::Catalog, "SALES"))?.is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dropped;
mod file;
mod folders;
mod grants;
mod object;
mod objects;
mod runs;

pub use dropped::Dropped;
pub use file::Catalog;
pub use folders::LooseFolder;
pub use grants::Grant;
pub use object::{Draft, Id, Kind, Link, Object, ROOT};
pub use objects::Objects;

/// The user who exists in every warehouse.
pub const ADMIN: &str = "admin";
/// The catalog that exists in every warehouse.
pub const DEFAULT_CATALOG: &str = "main";
/// The schema that a session starts in.
pub const DEFAULT_SCHEMA: &str = "default";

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
