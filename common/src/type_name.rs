//! The SQL name of an Arrow type.

use datafusion::arrow::datatypes::DataType;

use crate::wording::identifier;

/// An Arrow type as SQL writes it.
pub fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Null => "NULL",
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float16 | DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "STRING",
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => "BINARY",
        DataType::Date32 | DataType::Date64 => "DATE",
        DataType::Time32(_) | DataType::Time64(_) => "TIME",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL",
        DataType::Decimal32(digits, scale)
        | DataType::Decimal64(digits, scale)
        | DataType::Decimal128(digits, scale)
        | DataType::Decimal256(digits, scale) => {
            return format!("DECIMAL({digits}, {scale})");
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            return format!("ARRAY<{}>", type_name(item.data_type()));
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| {
                format!(
                    "{} {}",
                    identifier(field.name()),
                    type_name(field.data_type())
                )
            });
            return format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "));
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            return format!(
                "MAP<{}>",
                pair.iter()
                    .map(|field| type_name(field.data_type()))
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        DataType::Dictionary(_, values) => return type_name(values),
        other => return other.to_string(),
    };
    name.into()
}
