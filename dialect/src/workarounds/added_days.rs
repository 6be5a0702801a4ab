//! A date plus a number of days, which DataFusion converts to nanoseconds.
//!
//! ```text
//! SELECT DATE '2000-01-01' + 146097
//! DataFusion: error: Overflow
//! Tarn: 2400-01-01
//! ```

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, lit};

use super::narrowing_casts::NarrowingCast;

/// Rewrites the sum or difference of a date and an integer as that of the date's day number.
pub fn add_days_as_numbers(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(sum) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let (date, days) = match (sum.op, coerced_days(&sum.left), coerced_days(&sum.right)) {
        (Operator::Plus | Operator::Minus, None, Some(days)) => (&*sum.left, days),
        (Operator::Plus, Some(days), None) => (&*sum.right, days),
        _ => return Ok(Transformed::no(expr)),
    };
    if date.get_type(schema)? != DataType::Date32 {
        return Ok(Transformed::no(expr));
    }
    let number = cast(cast(date.clone(), DataType::Int32), DataType::Int64);
    let moved = binary_expr(number, sum.op, days.clone());
    let as_date = NarrowingCast::function(DataType::Date32, false);
    Ok(Transformed::yes(as_date.call(vec![moved])))
}

/// The `days` in what coercion makes of them: `days * 86400`, cast to a duration and to an interval.
fn coerced_days(expr: &Expr) -> Option<&Expr> {
    if let Expr::Cast(interval) = expr
        && let Expr::Cast(duration) = &*interval.expr
        && *duration.field.data_type() == DataType::Duration(TimeUnit::Second)
        && let Expr::BinaryExpr(seconds) = &*duration.expr
        && seconds.op == Operator::Multiply
        && *seconds.right == lit(86_400_i64)
    {
        return Some(&seconds.left);
    }
    None
}
