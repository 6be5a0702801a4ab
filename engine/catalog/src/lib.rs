//! The durable catalog of Tarn: named objects and what they depend on, in one SQLite file that
//! several processes may share.
//!
//! The catalog keeps names unique, and never lets an object outlive what it depends on. What an
//! object means is in its `definition`, which this crate does not interpret.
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
mod error;
mod file;
mod folders;
mod grants;
mod object;
mod objects;
mod runs;

pub use dropped::{
    DroppedTable, dropped_grants, forget_dropped, has_definition, keep_dropped, list_dropped,
    undrop,
};
pub use error::Error;
pub use file::Catalog;
pub use folders::{
    LooseFolder, add_loose_folder, loose_folders, postpone_folder, remove_loose_folder,
    take_over_folder,
};
pub use grants::{Grant, add_grant, grants_of, owned_by, revoke_grant, set_owner};
pub use object::{
    ADMIN, DEFAULT_CATALOG, DEFAULT_SCHEMA, Dependency, Draft, Id, Kind, Object, ROOT,
};
pub use objects::Objects;
pub use runs::{add_run, run_reports};
