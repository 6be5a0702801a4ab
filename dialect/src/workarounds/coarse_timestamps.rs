//! A timestamp that is compared with a constant in a finer unit.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (to_timestamp_seconds(0)), (to_timestamp_seconds(1))) AS t(ts)
//! WHERE ts >= TIMESTAMP '1970-01-01 00:00:00.5'
//! DataFusion: 2
//! Tarn: 1
//! ```

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::narrowing_casts::NarrowingCast;
use crate::operands::compared_operands;

/// Keeps the comparison of a column with a finer constant exact.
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

    // An operand with columns may yet turn out to be a constant. So hide each cast that it meets.
    let operands = compared_operands(&mut expr);
    if operands
        .iter()
        .filter(|operand| operand.any_column_refs())
        .count()
        > 1
    {
        let mut changed = false;
        for operand in operands {
            if let Expr::Cast(Cast {
                expr: coarse,
                field,
            }) = &*operand
                && let Some((before, after)) =
                    ticks_per_second(coarse).zip(ticks_per_second(operand))
                && before < after
            {
                *operand = NarrowingCast::function(field.data_type().clone(), false)
                    .call(vec![(**coarse).clone()]);
                changed = true;
            }
        }
        return Ok(Transformed::new_transformed(expr, changed));
    }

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

    // The fault needs a column that coercion has cast to a finer unit.
    // `step` is the number of fine ticks in one coarse tick.
    let Expr::Cast(Cast {
        expr: coarse,
        field,
    }) = column.clone()
    else {
        return Ok(Transformed::no(expr));
    };
    let units = ticks_per_second(&coarse).zip(ticks_per_second(column));
    let Some((before, after)) = units.filter(|(before, after)| before < after) else {
        return Ok(Transformed::no(expr));
    };
    let step = after / before;

    // A constant that is not known yet comes from the clock, which has microseconds.
    let is_finer = |bound: &Expr| {
        !bound.any_column_refs()
            && ticks_of(bound).map_or(before < 1_000_000, |ticks| ticks % step != 0)
    };

    // Round each constant bound to a multiple of `step`: `ts >= 0.5s` becomes `ts >= 1s`, and `ts >
    // 0.5s` becomes `ts > 0s`.
    for (operator, bound) in bounds.into_iter().filter(|(_, bound)| is_finer(bound)) {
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

/// The value of a constant timestamp, in its own unit.
fn ticks_of(constant: &Expr) -> Option<i64> {
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    match simplifier.simplify(cast(constant.clone(), DataType::Int64)) {
        Ok(Expr::Literal(ScalarValue::Int64(ticks), _)) => ticks,
        _ => None,
    }
}
