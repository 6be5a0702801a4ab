//! The types that a Delta table can hold.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::Field;
use datafusion::arrow::datatypes::Fields;
use datafusion::arrow::datatypes::TimeUnit;
use tarn_common::Error;
use tarn_common::Result;
use tarn_common::distinct_names;
use tarn_common::type_name;

/// The nearest type of Delta's that holds every value of `data_type`.
pub fn storable(data_type: &DataType) -> Result<DataType> {
    use DataType as T;
    let nested = |name: &str, field: &Field, nullable: bool| {
        Ok::<_, Error>(Arc::new(Field::new(
            name,
            storable(field.data_type())?,
            nullable,
        )))
    };
    Ok(match data_type {
        T::Boolean
        | T::Int8
        | T::Int16
        | T::Int32
        | T::Int64
        | T::Float32
        | T::Float64
        | T::Date32 => data_type.clone(),
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 => T::Int64,
        T::UInt64 => T::Decimal128(20, 0),
        T::Float16 => T::Float32,
        T::Decimal32(digits, scale @ 0..)
        | T::Decimal64(digits, scale @ 0..)
        | T::Decimal128(digits, scale @ 0..) => T::Decimal128(*digits, *scale),
        T::Decimal256(digits @ ..=38, scale @ 0..) => T::Decimal128(*digits, *scale),
        T::Utf8 | T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Date64 => T::Date32,
        T::Timestamp(_, zone) => {
            T::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into()))
        }
        T::Dictionary(_, values) => storable(values)?,
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
            T::List(nested("element", item, true)?)
        }
        T::Struct(fields) if !fields.is_empty() => {
            distinct_names(fields.iter().map(|field| field.name()))?;
            T::Struct(
                fields
                    .iter()
                    .map(|field| nested(field.name(), field, true))
                    .collect::<Result<_>>()?,
            )
        }
        T::Map(entries, _) if let T::Struct(pair) = entries.data_type() => {
            let pair = Fields::from(vec![
                nested("key", &pair[0], false)?,
                nested("value", &pair[1], true)?,
            ]);
            T::Map(
                Arc::new(Field::new("key_value", T::Struct(pair), false)),
                false,
            )
        }
        T::Null => {
            return Err(Error::new("NULL alone has no type to store")
                .with_help(["write CAST(NULL AS type)"]));
        }
        other => {
            return Err(
                Error::new(format!("a table cannot hold a {}", type_name(other)))
                    .with_help(["CAST it to another type"]),
            );
        }
    })
}
