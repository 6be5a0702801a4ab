//! Bounds of a window frame that are negative, or so large that a position overflows.
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY x RANGE '-1' PRECEDING) FROM (VALUES (1)) AS t(x)
//! DataFusion: 0
//! Tarn: error: negative
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24902>

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, WindowFrameBound, WindowFrameUnits};
use tarn_common::Error;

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
