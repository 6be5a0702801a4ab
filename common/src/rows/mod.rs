//! Work on rows that does not go through a query: as bytes, as JSON, and through compiled
//! expressions.

mod codec;
pub mod json;
mod pipeline;
mod to_json;

pub use self::codec::{EncodedRows, decode_rows, encode_rows, push_cell};
pub use self::pipeline::{Pipeline, scan_of};
pub use self::to_json::{AnyMapKeys, JsonRows};
