//! What all of Tarn's crates share: errors, names, the outcome of a statement, thread pools,
//! conversions between types, and codecs for rows. Nothing here parses or plans SQL.

pub mod batch;
pub mod convert;
mod error;
pub mod limits;
pub mod logging;
mod messages;
mod name;
pub mod one_stream;
mod outcome;
mod position;
pub mod removal;
pub mod row_order;
pub mod rows;
pub mod settings;
mod shared;
pub mod spool;
mod suggest;
pub mod text_columns;
pub mod threads;
pub mod times;
mod type_name;
mod types;
pub mod wire;
pub mod wording;

pub use error::{Error, ErrorKind, Result};
pub use name::{Name, column_index, distinct_names, same_name};
pub use outcome::{Outcome, list_column, struct_column, text_column, texts_column};
pub use position::Position;
pub use shared::Shared;
pub use suggest::did_you_mean;
pub use type_name::type_name;
pub use types::data_type;
