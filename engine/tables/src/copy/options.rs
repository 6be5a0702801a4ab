//! The options of a `COPY`. Those that a writer would ignore, hang on or panic on are refused.

use datafusion::config::{ConfigFileType, TableOptions};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::basic::Type;
use tarn_common::{Error, Result};

/// The session's options for a format, with those of the statement.
pub fn table_options(
    state: &SessionState,
    copy: &CopyTo,
    format: ConfigFileType,
) -> Result<TableOptions> {
    let mut options = state.default_table_options();
    options.set_config_format(format);
    options.alter_with_string_hash_map(&copy.options)?;
    Ok(options)
}

pub fn check_options(copy: &CopyTo) -> Result<()> {
    let format = copy.file_type.get_ext();
    for (key, value) in &copy.options {
        let Some(name) = key.strip_prefix("format.") else {
            continue;
        };
        // A Parquet option may be for one column, as in `encoding::price`.
        let (name, column) = name
            .split_once("::")
            .map_or((name, None), |(name, column)| (name, Some(column)));
        let number = value.parse::<f64>();
        let reason = match (format.as_str(), name) {
            ("arrow", "compression") => "an Arrow file is compressed inside, and not as a whole",
            ("arrow", _) => "Arrow files take no options",
            ("csv", "terminator") if value != "\n" => "a line always ends in a line feed",
            ("json", "newline_delimited") if !value.eq_ignore_ascii_case("true") => {
                "each object is always on a line of its own"
            }
            (
                "parquet",
                "write_batch_size"
                | "max_row_group_size"
                | "max_row_group_bytes"
                | "data_page_row_count_limit",
            ) if number == Ok(0.0) => "it must be at least 1",
            ("parquet", "bloom_filter_fpp")
                if !number.is_ok_and(|rate| rate > 0.0 && rate < 1.0) =>
            {
                "it must be between 0 and 1"
            }
            ("parquet", "encoding") if !encodes(copy, &value.to_lowercase(), column)? => {
                "it does not fit the type of every column"
            }
            _ => continue,
        };
        return Err(Error::new(format!(
            "cannot write with {name} '{value}': {reason}"
        )));
    }
    Ok(())
}

/// Whether Parquet can write `column`, or all columns, in this encoding.
fn encodes(copy: &CopyTo, encoding: &str, column: Option<&str>) -> Result<bool> {
    let schema = ArrowSchemaConverter::new().convert(copy.input.schema().as_arrow());
    let schema = schema.map_err(|error| Error::new(error.to_string()))?;
    let leaves = schema.columns().iter();
    let mut leaves = leaves.filter(|leaf| column.is_none_or(|name| leaf.path().string() == name));
    Ok(leaves.all(|leaf| match (encoding, leaf.physical_type()) {
        ("plain", _)
        | ("rle", Type::BOOLEAN)
        | ("delta_binary_packed", Type::INT32 | Type::INT64) => true,
        ("delta_length_byte_array", Type::BYTE_ARRAY) => true,
        ("delta_byte_array", Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY) => true,
        ("byte_stream_split", physical) => !matches!(physical, Type::BOOLEAN | Type::BYTE_ARRAY),
        _ => false,
    }))
}
