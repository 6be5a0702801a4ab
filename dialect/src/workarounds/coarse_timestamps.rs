//! A timestamp in seconds or milliseconds, compared with a finer constant.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (to_timestamp_seconds(0)), (to_timestamp_seconds(1))) AS t(ts)
//! WHERE ts >= TIMESTAMP '1970-01-01 00:00:00.5'
//! DataFusion: 2
//! Tarn: 1
//! ```

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, cast, lit};

use super::narrowing_casts::NarrowingCast;

/// Keeps the comparison of a column in seconds or milliseconds with a finer constant exact.
///
/// DataFusion truncates the constant to the column's unit. So the constant is first rounded to that
/// unit, in the direction that leaves the result of the comparison unchanged.
pub fn round_timestamp_bounds(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let ticks_per_second = |expr: &Expr| match expr.get_type(schema).ok()? {
        DataType::Timestamp(TimeUnit::Second, _) => Some(1_i64),
        DataType::Timestamp(TimeUnit::Millisecond, _) => Some(1000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(1_000_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(1_000_000_000),
        _ => None,
    };

    // Read the expression as a list of comparisons of the form `column operator bound`.
    let (column, bounds): (&mut Expr, Vec<(Operator, &mut Expr)>) = match &mut expr {
        Expr::BinaryExpr(comparison) if comparison.op.negate().is_some() => {
            match comparison
                .op
                .swap()
                .filter(|_| !comparison.left.any_column_refs())
            {
                Some(mirrored) => (
                    &mut comparison.right,
                    vec![(mirrored, &mut comparison.left)],
                ),
                None => (
                    &mut comparison.left,
                    vec![(comparison.op, &mut comparison.right)],
                ),
            }
        }
        Expr::Between(range) => (
            &mut range.expr,
            vec![
                (Operator::GtEq, &mut range.low),
                (Operator::LtEq, &mut range.high),
            ],
        ),
        Expr::InList(in_list) => (
            &mut in_list.expr,
            in_list
                .list
                .iter_mut()
                .map(|item| (Operator::Eq, item))
                .collect(),
        ),
        _ => return Ok(Transformed::no(expr)),
    };

    // The fault needs a column that coercion has cast from seconds or milliseconds to a finer unit.
    // `step` is the number of fine ticks in one coarse tick.
    let Expr::Cast(Cast {
        expr: coarse,
        field,
    }) = column.clone()
    else {
        return Ok(Transformed::no(expr));
    };
    let units = ticks_per_second(&coarse)
        .zip(ticks_per_second(column))
        .filter(|&(before, after)| before < after.min(1_000_000));
    let Some(step) = units.map(|(before, after)| after / before) else {
        return Ok(Transformed::no(expr));
    };

    // Round each constant bound to a multiple of `step`: `ts >= 0.5s` becomes `ts >= 1s`, and `ts >
    // 0.5s` becomes `ts > 0s`.
    for (operator, bound) in bounds
        .into_iter()
        .filter(|(_, bound)| !bound.any_column_refs())
    {
        let round_up = match operator {
            Operator::GtEq | Operator::Lt => step - 1,
            Operator::Gt | Operator::LtEq => 0,
            // No rounding preserves an equality, so hide the cast from the optimizer instead.
            _ => {
                *column =
                    NarrowingCast::function(field.data_type().clone(), false).call(vec![*coarse]);
                break;
            }
        };

        // The remainder is made non-negative, so that times before 1970 round the same way.
        let ticks = cast(bound.clone(), DataType::Int64) + lit(round_up);
        *bound = cast(
            ticks.clone() - (ticks % lit(step) + lit(step)) % lit(step),
            field.data_type().clone(),
        );
    }
    Ok(Transformed::yes(expr))
}
