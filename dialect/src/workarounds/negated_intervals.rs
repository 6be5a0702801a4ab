//! A minus before an interval, which DataFusion writes in front of the interval's text.
//!
//! ```text
//! SELECT -INTERVAL '1 day 2 hours'
//! DataFusion: -1 days 2 hours
//! Tarn: -1 days -2 hours
//! ```

use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator};

/// Puts a negated interval in parentheses, if it has a sign or several parts.
pub fn enclose_negated_interval(expr: &mut Expr) {
    if let Expr::UnaryOp {
        op: UnaryOperator::Minus,
        expr: operand,
    } = expr
        && let Expr::Interval(interval) = &**operand
    {
        let text = interval.value.to_string();
        if text.contains(['-', '+']) || text.split_whitespace().count() > 2 {
            **operand = Expr::Nested(operand.clone());
        }
    }
}
