//! Functions of dates and timestamps that give a wrong value.
//!
//! ```text
//! SELECT to_unixtime(TIMESTAMP '1969-12-31 23:59:58.5')
//! DataFusion: -1
//! Tarn: -2
//! ```
//!
//! Each fault is explained at its repair.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use datafusion::arrow::compute::{cast, max, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;
use tarn_common::convert::micros;
use tarn_common::times::parse_times;

use super::partial_times::with_patterns;
use crate::clock::ticks;
use crate::wrapped::spread_first_argument;

/// The stock function also computes with the number behind a NULL, which may overflow. And it claims
/// to keep an order, even when a clock is set back.
pub(super) fn date_trunc(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if let ColumnarValue::Array(times) = &mut call.args[1]
        && times.null_count() > 0
        && matches!(times.data_type(), DataType::Timestamp(..))
    {
        let zeroed: Int64Array = ticks(times)?.unary_opt(Some);
        *times = cast(&zeroed, times.data_type())?;
    }
    stock.invoke_with_args(call)
}

/// Without a pattern, the stock functions read fewer forms of text than a cast does.
pub(super) fn to_time(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    spread_first_argument(&mut call)?;
    match &call.args[..] {
        [texts] if texts.data_type().is_string() => {
            let texts = texts.to_array(call.number_rows)?;
            Ok(parse_times(&texts, call.return_type(), false)?.into())
        }
        [texts, _, ..] if texts.data_type().is_string() && stock.name() != "to_date" => {
            with_patterns(stock, call)
        }
        [times]
            if matches!(times.data_type(), DataType::Timestamp(..))
                && stock.name() == "to_timestamp_seconds" =>
        {
            let result_type = call.return_type().clone();
            to_unixtime(stock, call)?.cast_to(&result_type, None)
        }
        [days] if days.data_type().is_numeric() && stock.name() == "to_date" => {
            day_counts(&days.to_array(call.number_rows)?, false)?;
            stock.invoke_with_args(call)
        }
        _ => stock.invoke_with_args(call),
    }
}

/// A number that becomes a date counts days from 1970, so 20240131 would be a day of the year 57385.
/// Refuses such numbers, or makes them NULL.
pub(super) fn day_counts(numbers: &ArrayRef, or_null: bool) -> Result<ArrayRef> {
    const LAST_DAY_OF_9999: i64 = 2_932_896;
    let days = cast(numbers, &DataType::Int64)?;
    let days = days.as_primitive::<Int64Type>();
    let is_late = BooleanArray::from_unary(days, |day| day > LAST_DAY_OF_9999);
    match max(days) {
        Some(day) if day > LAST_DAY_OF_9999 && !or_null => Err(Error::new(format!(
            "a number is read as days since 1970, and {day} days end past the year 9999"
        ))
        .with_help(["for a number such as 20240131, write to_date(CAST(n AS STRING), '%Y%m%d')"])
        .into()),
        _ => Ok(nullif(numbers, &is_late)?),
    }
}

/// Before 1970, the stock function rounds up to the next second.
pub(super) fn to_unixtime(
    stock: &ScalarUDF,
    mut call: ScalarFunctionArgs,
) -> Result<ColumnarValue> {
    spread_first_argument(&mut call)?;
    match &call.args[..] {
        [times]
            if times.data_type().is_string()
                || matches!(times.data_type(), DataType::Timestamp(..)) =>
        {
            let times = micros(&times.to_array(call.number_rows)?)?;
            let times = times.as_primitive::<TimestampMicrosecondType>();
            let seconds: Int64Array = times.unary(|micros| micros.div_euclid(1_000_000));
            Ok(ColumnarValue::Array(Arc::new(seconds)))
        }
        _ => stock.invoke_with_args(call),
    }
}
