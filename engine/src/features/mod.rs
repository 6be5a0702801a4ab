//! The warehouse as the home of features: all that writes. The rules are in `tarn-feature-sql`, and
//! what it reads is in `resolve`.

mod definitions;
mod followers;
mod offline;
mod writer;

pub use self::followers::{FollowerTasks, REMOTE_TICK};
pub use self::writer::CatalogWriter;
