//! Keys and times, in the one form in which both sides of a look-up compare them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tarn_common::convert::{comparable, decoded, is_text, micros, number_or_null};
use tarn_common::{Error, Result, type_name};

/// The last microsecond of a day, counted from its start.
const LAST_OF_DAY: i64 = 86_400_000_000 - 1;

/// The type of the times that Tarn itself reports.
pub fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Whether a column of this type can be the time of labels or events.
pub fn is_time(data_type: &DataType) -> bool {
    matches!(
        decoded(data_type),
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
    )
}

/// A time column in microseconds. A `DATE` is its first instant for a label and its last for an
/// event, so that a morning's label never sees the day's total.
pub fn instants(times: &ArrayRef, of_events: bool) -> Result<Int64Array> {
    let instants = micros(&cast(times, decoded(times.data_type()))?)?
        .as_primitive::<TimestampMicrosecondType>()
        .reinterpret_cast::<Int64Type>();
    let is_date = matches!(times.data_type(), DataType::Date32 | DataType::Date64);
    Ok(if is_date && of_events {
        instants.unary(|day| day.saturating_add(LAST_OF_DAY))
    } else {
        instants
    })
}

/// The instant `t`, rounded down to a value of a time column's type. `None` if `t` is an unbounded
/// end, or if the type cannot hold it.
pub fn holding(data_type: &DataType, t: i64) -> Option<ScalarValue> {
    match data_type {
        _ if t == i64::MIN || t == i64::MAX => None,
        DataType::Date32 => Some(ScalarValue::Date32(Some(
            t.div_euclid(86_400_000_000) as i32
        ))),
        DataType::Timestamp(TimeUnit::Second, zone) => Some(ScalarValue::TimestampSecond(
            Some(t.div_euclid(1_000_000)),
            zone.clone(),
        )),
        DataType::Timestamp(TimeUnit::Millisecond, zone) => Some(
            ScalarValue::TimestampMillisecond(Some(t.div_euclid(1000)), zone.clone()),
        ),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            Some(ScalarValue::TimestampMicrosecond(Some(t), zone.clone()))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => Some(ScalarValue::TimestampNanosecond(
            Some(t.checked_mul(1000)?),
            zone.clone(),
        )),
        _ => None,
    }
}

/// The [`instants`] of an event's time column, as an expression.
pub fn event_time(time: Expr) -> Expr {
    event_time_function().call(vec![time])
}

/// The function with which plans read an event's time. SQL cannot call it.
pub fn event_time_function() -> ScalarUDF {
    EventTime(Signature::any(1, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct EventTime(Signature);

impl ScalarUDFImpl for EventTime {
    fn name(&self) -> &str {
        "event_time"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Ok(ColumnarValue::Array(Arc::new(instants(
            &call.args[0].to_array(call.number_rows)?,
            true,
        )?)))
    }
}

/// Keys in the type of the source's entity column. One that the type cannot hold matches nothing,
/// and becomes NULL.
pub fn as_key(keys: &ArrayRef, entity: &DataType) -> Result<ArrayRef> {
    let is_bytes = |data_type: &DataType| type_name(data_type) == "BINARY";
    let keys = cast(keys, decoded(keys.data_type()))?;
    let converted = match keys.data_type() {
        key_type if key_type == entity => keys,
        DataType::Null => new_null_array(entity, keys.len()),
        key_type if key_type.is_numeric() && entity.is_numeric() => number_or_null(&keys, entity)?,
        key_type
            if (is_text(key_type) && is_text(entity))
                || (is_bytes(key_type) && is_bytes(entity)) =>
        {
            cast(&keys, entity)?
        }
        key_type => {
            return Err(Error::new(format!(
                "it is {}, but the feature's entity column is {}",
                type_name(key_type),
                type_name(entity)
            ))
            .with_help([format!(
                "keys of different kinds never match; write CAST(... AS {})",
                type_name(entity)
            )]));
        }
    };
    Ok(comparable(&converted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_before_1970_rounds_down() {
        assert_eq!(
            holding(&DataType::Date32, -1),
            Some(ScalarValue::Date32(Some(-1)))
        );
    }

    #[test]
    fn an_instant_past_the_range_of_nanoseconds_gives_no_bound() {
        let nanoseconds = DataType::Timestamp(TimeUnit::Nanosecond, None);
        assert_eq!(holding(&nanoseconds, i64::MAX / 1000 + 1), None);
    }
}
