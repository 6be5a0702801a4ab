//! A subquery that starts from one row, computed as further columns of the outer rows.

use super::flat::or_give_up;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, lit, when,
};

use super::flat::{Flat, inlined};
use super::scope::after_join;
use crate::columns::columns_of;

/// Outer rows, each as often as a subquery has rows for it.
pub struct Extended {
    pub rows: LogicalPlan,
    /// The subquery's columns.
    pub columns: Vec<Expr>,
}

pub fn extend(
    outer: &LogicalPlan,
    subquery: &LogicalPlan,
    names: &AliasGenerator,
) -> Result<Option<Extended>> {
    let input = match (subquery, &subquery.inputs()[..]) {
        (LogicalPlan::EmptyRelation(empty), _) if empty.produce_one_row => {
            return Ok(Some(Extended {
                rows: outer.clone(),
                columns: Vec::new(),
            }));
        }
        (LogicalPlan::Aggregate(total), _) if total.group_expr.is_empty() => {
            return with_totals(outer, total, names);
        }
        (_, [input]) => *input,
        _ => return Ok(None),
    };
    let Extended {
        mut rows,
        mut columns,
    } = or_give_up!(extend(outer, input, names)?);
    let inline = |exprs: &[Expr]| {
        let exprs = inlined(exprs, input.schema(), &columns)?;
        exprs
            .map(|exprs| {
                exprs
                    .into_iter()
                    .map(after_join)
                    .collect::<Result<Vec<_>>>()
            })
            .transpose()
    };
    match subquery {
        LogicalPlan::SubqueryAlias(_) => {}
        LogicalPlan::Projection(projection) => columns = or_give_up!(inline(&projection.expr)?),
        LogicalPlan::Filter(filter) => {
            let condition =
                or_give_up!(inline(std::slice::from_ref(&filter.predicate))?).swap_remove(0);
            rows = LogicalPlanBuilder::from(rows).filter(condition)?.build()?;
        }
        // It goes by the names of its input's columns.
        LogicalPlan::Unnest(unnest) if rows.schema().join(input.schema()).is_ok() => {
            let all = columns_of(&rows)
                .into_iter()
                .chain(as_columns_of(input, columns));
            let lists = LogicalPlanBuilder::from(rows).project(all)?;
            rows = lists
                .unnest_columns_with_options(unnest.exec_columns.clone(), unnest.options.clone())?
                .build()?;
            columns = columns_of(subquery);
        }
        _ => return Ok(None),
    }
    Ok(Some(Extended { rows, columns }))
}

/// `exprs` under the names of the columns of `plan`.
pub fn as_columns_of(plan: &LogicalPlan, exprs: Vec<Expr>) -> impl Iterator<Item = Expr> {
    let named = exprs.into_iter().zip(plan.schema().iter());
    named.map(|(expr, (qualifier, field))| expr.alias_qualified(qualifier.cloned(), field.name()))
}

fn with_totals(
    outer: &LogicalPlan,
    total: &Aggregate,
    names: &AliasGenerator,
) -> Result<Option<Extended>> {
    let flat = or_give_up!(or_give_up!(Flat::of(&total.input, names)?).aggregated(total)?);
    // The join gives NULL to a row that sees nothing, and so does every aggregate but a count.
    let of_nothing = |(call, column): (&Expr, &Expr)| match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call)
            if ["count", "approx_distinct", "regr_count"].contains(&call.func.name()) =>
        {
            let zero = ScalarValue::new_zero(&column.get_type(flat.rows.schema())?)?;
            when(column.clone().is_not_null(), column.clone()).otherwise(lit(zero))
        }
        _ => Ok(column.clone()),
    };
    let columns = total
        .aggr_expr
        .iter()
        .zip(&flat.columns)
        .map(of_nothing)
        .collect::<Result<_>>()?;
    Ok(Some(Extended {
        rows: flat.join(outer.clone(), JoinType::Left)?,
        columns,
    }))
}
