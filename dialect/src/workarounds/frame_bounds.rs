//! Bounds of a window frame that are negative, or so large that a position overflows.
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY x RANGE '-1' PRECEDING) FROM (VALUES (1)) AS t(x)
//! DataFusion: 0
//! Tarn: error: negative
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24902>
//!
//! It takes a distance between texts to be endless:
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY x RANGE 1 PRECEDING) FROM (VALUES ('1'), ('5')) AS t(x)
//! DataFusion: 1; 2
//! Tarn: error: distance
//! ```
//!
//! DataFusion also refuses to order a `RANGE` frame, which is the default, by some types:
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY x) FROM (VALUES (X'00'), (X'01')) AS t(x)
//! DataFusion: error: Cannot run range queries
//! Tarn: 1; 2
//! ```

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits};
use tarn_common::convert::decoded;
use tarn_common::{Error, type_name};

/// More rows than any partition has.
const MAX_ROWS: u64 = 1 << 60;

/// Refuses a negative bound, and shortens a huge one. The bounds have been coerced.
pub fn check_frame(mut expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else {
        return Ok(Transformed::no(expr));
    };
    let frame = &mut call.params.window_frame;
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        let (WindowFrameBound::Preceding(length) | WindowFrameBound::Following(length)) = bound
        else {
            continue;
        };
        let is_negative = match length {
            ScalarValue::UInt64(Some(rows)) if frame.units != WindowFrameUnits::Range => {
                *rows = MAX_ROWS.min(*rows);
                false
            }
            ScalarValue::IntervalMonthDayNano(Some(span)) => {
                span.months < 0 || span.days < 0 || span.nanoseconds < 0
            }
            _ => {
                !length.is_null()
                    && ScalarValue::new_zero(&length.data_type()).is_ok_and(|zero| *length < zero)
            }
        };
        if is_negative {
            return Err(Error::new("a bound of a window frame cannot be negative").into());
        }
    }
    Ok(Transformed::yes(expr))
}

/// Makes a `RANGE` frame over a type without distances the `GROUPS` frame that has the same rows,
/// or refuses it if a bound is a distance.
pub fn range_as_groups(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else {
        return Ok(Transformed::no(expr));
    };
    let params = &mut call.params;
    let frame = &mut params.window_frame;
    let key = params.order_by.first().map(|key| key.expr.get_type(schema));
    let (WindowFrameUnits::Range, Some(Ok(key))) = (frame.units, key) else {
        return Ok(Transformed::no(expr));
    };
    let is_instant = matches!(
        key,
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
    );
    let is_refused =
        key.is_nested() || decoded(&key).is_binary() || key.is_temporal() && !is_instant;
    let is_distance =
        |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;

    if is_distance(&frame.start_bound) || is_distance(&frame.end_bound) {
        if decoded(&key).is_string() || key == DataType::Boolean {
            let name = type_name(&key);
            let error = Error::new(format!("a RANGE frame cannot measure a distance in {name}"));
            return Err(error.with_help(["write ROWS or GROUPS"]).into());
        }
        return Ok(Transformed::no(expr));
    }
    if is_refused {
        frame.units = WindowFrameUnits::Groups;
    }
    Ok(Transformed::new_transformed(expr, is_refused))
}
