//! A table's columns as the JSON in its log.

use tarn_common::Result;

use super::columns::{LogColumn, Type};
use super::lengths;
use crate::remote::store_error;

/// Parses a `schemaString`, moving text lengths from the columns' notes into their types.
pub fn from_schema_string(text: &str) -> Result<Vec<LogColumn>> {
    let Type::Struct { mut fields } = serde_json::from_str(text).map_err(store_error)? else {
        return Err(store_error("the table's schema is not a struct"));
    };
    fields.iter_mut().try_for_each(lengths::take_from_note)?;
    Ok(fields)
}

/// Writes a `schemaString`, moving text lengths from the columns' types into notes.
pub fn to_schema_string(mut fields: Vec<LogColumn>) -> Result<String> {
    fields.iter_mut().for_each(lengths::move_to_note);
    serde_json::to_string(&Type::Struct { fields }).map_err(store_error)
}
