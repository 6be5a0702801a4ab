//! Days or months added to a time in a zone, if the clock skips or repeats the result.
//!
//! ```text
//! SELECT ts + INTERVAL '1 day'
//! FROM (VALUES (TIMESTAMP '2024-03-30 02:30:00' AT TIME ZONE 'Europe/Paris')) AS t(ts)
//! DataFusion: error: Timestamp out of range
//! Tarn: 2024-03-31T03:30:00+02:00
//! ```

use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::clock::Clock;
use crate::helper::Helper;

/// Replaces the sum or difference of a time in a zone and an interval with a call. The operands
/// have been coerced.
pub fn add_by_clock(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: op @ (Operator::Plus | Operator::Minus),
        right,
    }) = &expr
    else {
        return Ok(Transformed::no(expr));
    };
    let (time, time_type, interval) = match (left.get_type(schema), right.get_type(schema)) {
        (Ok(time_type), Ok(DataType::Interval(_))) => (left, time_type, right),
        (Ok(DataType::Interval(_)), Ok(time_type)) => (right, time_type, left),
        _ => return Ok(Transformed::no(expr)),
    };
    if Clock::of(&time_type)?.is_none() {
        return Ok(Transformed::no(expr));
    }
    let any_length = DataType::Interval(IntervalUnit::MonthDayNano);
    let mut interval = Expr::clone(interval).cast_to(&any_length, schema)?;
    if *op == Operator::Minus {
        interval = -interval;
    }
    let sum = Helper::AddByClock.call([Expr::clone(time), interval]);
    Ok(Transformed::yes(sum))
}
