//! A timestamp in seconds or milliseconds, compared with a finer constant.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, cast, lit};

use super::narrowing_casts::Narrow;

/// Keeps a comparison of seconds or milliseconds with a finer constant exact. DataFusion cuts the
/// constant to the column's unit, so here it is first rounded in the direction that changes
/// nothing.
pub fn in_whole_units(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let per_second = |expr: &Expr| match expr.get_type(schema).ok()? {
        DataType::Timestamp(TimeUnit::Second, _) => Some(1_i64),
        DataType::Timestamp(TimeUnit::Millisecond, _) => Some(1000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(1_000_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(1_000_000_000),
        _ => None,
    };
    let (column, bounds): (&mut Expr, Vec<(Operator, &mut Expr)>) = match &mut expr {
        Expr::BinaryExpr(both) if both.op.negate().is_some() => {
            match both.op.swap().filter(|_| !both.left.any_column_refs()) {
                Some(mirrored) => (&mut both.right, vec![(mirrored, &mut both.left)]),
                None => (&mut both.left, vec![(both.op, &mut both.right)]),
            }
        }
        Expr::Between(range) => (
            &mut range.expr,
            vec![
                (Operator::GtEq, &mut range.low),
                (Operator::LtEq, &mut range.high),
            ],
        ),
        Expr::InList(test) => (
            &mut test.expr,
            test.list
                .iter_mut()
                .map(|item| (Operator::Eq, item))
                .collect(),
        ),
        _ => return Ok(Transformed::no(expr)),
    };
    let Expr::Cast(Cast {
        expr: coarse,
        field,
    }) = column.clone()
    else {
        return Ok(Transformed::no(expr));
    };
    let units = per_second(&coarse)
        .zip(per_second(column))
        .filter(|&(before, after)| before < after.min(1_000_000));
    let Some(step) = units.map(|(before, after)| after / before) else {
        return Ok(Transformed::no(expr));
    };
    for (operator, bound) in bounds
        .into_iter()
        .filter(|(_, bound)| !bound.any_column_refs())
    {
        let up = match operator {
            Operator::GtEq | Operator::Lt => step - 1,
            Operator::Gt | Operator::LtEq => 0,
            _ => {
                *column = Narrow::function(field.data_type().clone(), false).call(vec![*coarse]);
                break;
            }
        };
        let ticks = cast(bound.clone(), DataType::Int64) + lit(up);
        *bound = cast(
            ticks.clone() - (ticks % lit(step) + lit(step)) % lit(step),
            field.data_type().clone(),
        );
    }
    Ok(Transformed::yes(expr))
}
