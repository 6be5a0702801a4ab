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
use tarn_common::Error;
use tarn_common::convert::decoded;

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

/// Makes a `RANGE` frame over such a type the `GROUPS` frame that has the same rows.
pub fn range_as_groups(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else {
        return Ok(Transformed::no(expr));
    };
    let key = call.params.order_by.first();
    let has_no_distance = key
        .and_then(|key| key.expr.get_type(schema).ok())
        .is_some_and(|key| {
            let is_instant = matches!(
                key,
                DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
            );
            key.is_nested() || decoded(&key).is_binary() || key.is_temporal() && !is_instant
        });
    let has_no_length =
        |bound: &WindowFrameBound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow;
    let frame = &mut call.params.window_frame;
    let changes = has_no_distance
        && frame.units == WindowFrameUnits::Range
        && [&frame.start_bound, &frame.end_bound]
            .into_iter()
            .all(has_no_length);
    if changes {
        frame.units = WindowFrameUnits::Groups;
    }
    Ok(Transformed::new_transformed(expr, changes))
}
