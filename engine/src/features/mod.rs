//! Writes features and materializations to the warehouse, on behalf of `tarn-feature-sql`, which
//! has their rules. The reading side is in `resolve`.

mod definitions;
mod followers;
mod offline;
mod writer;

pub use self::followers::{FollowerTasks, REMOTE_TICK};
pub use self::writer::CatalogWriter;
