//! An interval without quotes in a window frame.

use datafusion::sql::sqlparser::ast::{Expr, Interval, Value};

/// Turns `INTERVAL 1 DAY` into `INTERVAL '1' DAY`, the only form that DataFusion takes in a frame.
pub fn quote_length(interval: &mut Interval) {
    if interval.leading_field.is_some()
        && let Expr::Value(length) = &mut *interval.value
        && let Value::Number(digits, _) = &length.value
    {
        length.value = Value::SingleQuotedString(digits.clone());
    }
}
