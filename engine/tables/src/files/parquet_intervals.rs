//! Parquet's intervals, which the scan returns as bytes and a projection decodes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit};
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlanBuilder, Volatility, create_udf};
use tarn_common::{Error, Result};

/// Months, days and milliseconds, each a little-endian integer of four bytes.
pub const INTERVAL_BYTES: i32 = 12;
/// The key in the metadata of a column that holds such bytes.
const MARK: &str = "tarn.parquet_interval";

/// The column as the scan returns it. `field` is as Arrow would read it.
pub fn as_scanned(field: &Field) -> Result<Field> {
    let scanned = Field::new(field.name(), field.data_type().clone(), true);
    match field.data_type() {
        DataType::Interval(_) => Ok(scanned
            .with_data_type(DataType::FixedSizeBinary(INTERVAL_BYTES))
            .with_metadata([(MARK.into(), String::new())].into())),
        nested if holds_interval(nested) => Err(Error::new(format!(
            "its column `{}` has an interval inside an array, a map or a struct, which Tarn cannot \
             read",
            field.name()
        ))),
        _ => Ok(scanned),
    }
}

fn holds_interval(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
            holds_interval(item.data_type())
        }
        DataType::Struct(fields) => fields.iter().any(|field| holds_interval(field.data_type())),
        other => matches!(other, DataType::Interval(_)),
    }
}

/// Turns the bytes that [`as_scanned`] stands for into intervals.
pub fn decode_intervals(scan: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
    let schema = Arc::clone(scan.schema());
    let is_marked = |field: &Field| field.metadata().contains_key(MARK);
    if !schema.fields().iter().any(|field| is_marked(field)) {
        return Ok(scan);
    }
    let decode = create_udf(
        "parquet_interval",
        vec![DataType::FixedSizeBinary(INTERVAL_BYTES)],
        DataType::Interval(IntervalUnit::MonthDayNano),
        Volatility::Immutable,
        Arc::new(|values| Ok(decoded(&ColumnarValue::values_to_arrays(values)?[0]).into())),
    );
    let columns = schema.iter().map(|(qualifier, field)| {
        let column = Expr::from((qualifier, field));
        if is_marked(field) {
            decode
                .call(vec![column])
                .alias_qualified(qualifier.cloned(), field.name())
        } else {
            column
        }
    });
    Ok(scan.project(columns)?)
}

fn decoded(values: &ArrayRef) -> ArrayRef {
    let interval = |bytes: &[u8]| {
        let (parts, _) = bytes.as_chunks::<4>();
        let millis = i64::from(u32::from_le_bytes(parts[2]));
        let (months, days) = (i32::from_le_bytes(parts[0]), i32::from_le_bytes(parts[1]));
        IntervalMonthDayNano::new(months, days, millis * 1_000_000)
    };
    let intervals = values
        .as_fixed_size_binary()
        .iter()
        .map(|bytes| bytes.map(interval));
    Arc::new(intervals.collect::<IntervalMonthDayNanoArray>())
}
