//! Where Tarn's rows live: Delta tables, and data files as people really save them.
//!
//! - A [`Location`] is a place on disk or in an object store. Local writes go through `store`,
//!   which syncs them. Object stores are reached through `remote`.
//! - [`delta`] opens, writes, edits and maintains a table, and tells what changed between two
//!   versions.
//! - [`Files`] turns a location into a scan: `files` finds them and reads Parquet, and `text` reads
//!   CSV and JSON.
//! - A [`Share`] is a part of a table that another process can read.
//! - [`copy_to`] writes a result as files.

mod barrier;
mod copy;
pub mod delta;
mod disk;
mod external;
mod files;
mod floats;
mod location;
mod partitioner;
mod remote;
mod share;
mod staged;
mod store;
mod text;

pub use copy::copy_to;
pub use delta::{
    Ages, Alteration, CHANGE_FEED, Clause, ColumnChange, ColumnPosition, ColumnSpec, Commit, Delta,
    Edit, EditCounts, FILE_COLUMN, Guard, NewColumn, RETENTION, Redefinition, TableDesign,
    TableDetail, Write, delta_planner, storable,
};
pub use disk::{create_folder, locate, sync_folder};
pub use external::Files;
pub use files::{Format, extensions};
pub use location::Location;
pub use share::{DivisibleTable, Share};
pub use store::SyncedStore;
pub use text::TextOptions;
