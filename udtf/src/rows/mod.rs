//! Work on rows that does not go through a query: as bytes, as JSON, and through compiled expressions.

mod codec;
pub mod json;
mod pipeline;
mod to_json;

pub use codec::{decode_rows, encode_rows, payload, push_cell};
pub use pipeline::{Pipeline, scan_of};
pub use to_json::JsonRows;
