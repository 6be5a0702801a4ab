//! Where Tarn's rows live: Delta tables, and data files as people really save them.
//!
//! - [`Delta`] opens, creates and writes a table. Writes go through `store`, which syncs them.
//! - [`Files`] turns a path into a scan: `files` finds them and reads Parquet, and `text` reads CSV and JSON.
//! - [`copy_to`] writes a result as files.

mod copy;
mod delta;
mod files;
mod floats;
mod store;
mod text;

pub use copy::copy_to;
pub use delta::{Delta, Detail, Write, delta_planner, storable};
pub use files::{Files, Format, extensions};
pub use store::{SyncedStore, locate};
pub use text::{TextOptions, text_signatures};
