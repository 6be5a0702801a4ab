//! Streaming features: their events in memory, folded when they are read.
//!
//! Nothing here is stored. The source's table is the one checkpoint. [`StreamingValues`] are a
//! function of one version of it, and of any rows that a stream hands over ahead of their commit.
//! `materialize/follow.rs` keeps them up with the table.

mod contents;
mod values;

pub use self::contents::{Contents, SLACK, keys_of};
pub use self::values::StreamingValues;
