//! An interval without quotes in a window frame.
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY d RANGE INTERVAL 1 DAY PRECEDING)
//! FROM (VALUES (DATE '2024-01-01')) AS t(d)
//! DataFusion: error: INTERVAL expression cannot be
//! Tarn: 1
//! ```

use datafusion::sql::sqlparser::ast::{Expr, Interval, Value};

/// Turns `INTERVAL 1 DAY` into `INTERVAL '1' DAY`, the only form that DataFusion takes in a frame.
pub fn quote_interval_length(interval: &mut Interval) {
    if interval.leading_field.is_some()
        && let Expr::Value(length) = &mut *interval.value
        && let Value::Number(digits, _) = &length.value
    {
        length.value = Value::SingleQuotedString(digits.clone());
    }
}
