//! A pattern of `to_timestamp` that has only a part of the time of day. DataFusion parses that part,
//! and then gives midnight.
//!
//! ```text
//! SELECT to_timestamp('2024013110', '%Y%m%d%H')
//! DataFusion: 2024-01-31T00:00:00
//! Tarn: 2024-01-31T10:00:00
//! ```

use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;

use crate::texts::map_text;

/// Calls `stock` with a text and its patterns. If one lacks the minutes, the text gets zero minutes
/// in front, which that pattern reads and the others pass over.
pub fn with_patterns(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let mut needs_minutes = false;
    for patterns in &call.args[1..] {
        let rows = match patterns {
            ColumnarValue::Scalar(_) => 1,
            ColumnarValue::Array(patterns) => patterns.len(),
        };
        let patterns = cast(&patterns.to_array(rows)?, &DataType::Utf8)?;
        for pattern in patterns.as_string::<i32>().iter().flatten() {
            needs_minutes |= lacks_minutes(pattern)?;
        }
    }

    if needs_minutes {
        call.args[0] = map_text(&call.args[0], |text| format!("00 {text}"))?;
        for patterns in &mut call.args[1..] {
            *patterns = map_text(patterns, |pattern| match lacks_minutes(pattern) {
                Ok(true) => format!("%M {pattern}"),
                _ => format!("00 {pattern}"),
            })?;
        }
    }
    stock.invoke_with_args(call)
}

/// Whether `pattern` ends at the hour. It is an error if it leaves the hour itself open.
fn lacks_minutes(pattern: &str) -> Result<bool> {
    let has = |field: Numeric| {
        StrftimeItems::new(pattern)
            .any(|item| matches!(item, Item::Numeric(found, _) if found == field))
    };
    let has_half_of_day = StrftimeItems::new(pattern)
        .any(|item| matches!(item, Item::Fixed(Fixed::LowerAmPm | Fixed::UpperAmPm)));
    let has_hour = has(Numeric::Hour) || has(Numeric::Hour12) && has_half_of_day;
    if !has_hour && (has(Numeric::Hour12) || has(Numeric::Minute)) {
        let error = Error::new(format!("the pattern '{pattern}' does not settle the hour"));
        return Err(error.with_help(["write %H, or %I together with %p"]).into());
    }
    Ok(has_hour && !has(Numeric::Minute))
}
