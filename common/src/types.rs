//! SQL types and the Arrow types that they stand for.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, DataType as Sql, ExactNumberInfo, TimezoneInfo,
};

use crate::{Error, Result};

/// The Arrow type for a SQL type.
pub fn data_type(sql: &Sql) -> Result<DataType> {
    let unknown = || Error::new(format!("{sql} is not a type"));
    Ok(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) => DataType::Int64,
        Sql::TinyIntUnsigned(_) => DataType::UInt8,
        Sql::SmallIntUnsigned(_) => DataType::UInt16,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) => DataType::UInt32,
        Sql::BigIntUnsigned(_) => DataType::UInt64,
        Sql::Float(_) | Sql::Real | Sql::Float4 => DataType::Float32,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => {
            DataType::Float64
        }
        Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) => match *size {
            ExactNumberInfo::None => DataType::Decimal128(38, 10),
            ExactNumberInfo::Precision(precision @ 1..=38) => {
                DataType::Decimal128(precision as u8, 0)
            }
            ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale)
                if (0..=precision as i64).contains(&scale) =>
            {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => {
                return Err(
                    unknown().with_help(["a DECIMAL has 1 to 38 digits, the scale included"])
                );
            }
        },
        Sql::String(_) | Sql::Text | Sql::Varchar(_) | Sql::Char(_) => DataType::Utf8View,
        Sql::Binary(_) | Sql::Varbinary(_) | Sql::Bytea | Sql::Blob(_) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(None, TimezoneInfo::None) => DataType::Time64(TimeUnit::Nanosecond),
        Sql::Interval {
            fields: None,
            precision: None,
        } => DataType::Interval(IntervalUnit::MonthDayNano),
        Sql::TimestampNtz(None) | Sql::Datetime(None) => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        Sql::Timestamp(precision, zone) => {
            let unit = match precision {
                Some(0) => TimeUnit::Second,
                Some(3) => TimeUnit::Millisecond,
                Some(6) | None => TimeUnit::Microsecond,
                Some(9) => TimeUnit::Nanosecond,
                Some(_) => return Err(unknown()),
            };
            DataType::Timestamp(
                unit,
                matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone).then(|| "UTC".into()),
            )
        }
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, None),
        ) => DataType::new_list(data_type(item)?, true),
        Sql::Map(key, value) => {
            let pair = [
                Field::new("key", data_type(key)?, false),
                Field::new("value", data_type(value)?, true),
            ];
            DataType::Map(
                Arc::new(Field::new_struct("entries", pair.to_vec(), false)),
                false,
            )
        }
        Sql::Struct(fields, _) if !fields.is_empty() => {
            let fields = fields.iter().enumerate().map(|(index, field)| {
                let name = field
                    .field_name
                    .as_ref()
                    .map_or_else(|| format!("c{index}"), |name| name.value.clone());
                Ok(Field::new(name, data_type(&field.field_type)?, true))
            });
            DataType::Struct(fields.collect::<Result<_>>()?)
        }
        Sql::Custom(name, modifiers) if modifiers.is_empty() => {
            match name.to_string().to_uppercase().as_str() {
                "BYTE" => DataType::Int8,
                "SHORT" => DataType::Int16,
                "LONG" => DataType::Int64,
                "TIMESTAMP_LTZ" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
                _ => return Err(unknown()),
            }
        }
        _ => return Err(unknown()),
    })
}
