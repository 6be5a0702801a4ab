//! Computes a subquery that starts from exactly one row as further columns of the outer rows.
//!
//! That row comes from a `SELECT` without `FROM`, or from an aggregate without `GROUP BY`.

use datafusion::common::alias::AliasGenerator;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, lit, when,
};

use super::flat::{Decorrelated, inlined, or_give_up};
use crate::columns::columns_of;
use crate::scope::after_join;

/// The outer rows joined with a subquery.
pub struct Extended {
    /// Each outer row, once for each row that the subquery returns for it.
    pub rows: LogicalPlan,
    /// The subquery's columns, as expressions over `rows`.
    pub columns: Vec<Expr>,
}

/// Replays the nodes of `subquery` on top of `outer`. Returns `None` if the subquery does not start
/// from one row, or has a node that cannot be replayed. `values` are rows to take a domain from.
pub fn extend(
    outer: &LogicalPlan,
    subquery: &LogicalPlan,
    values: Option<&LogicalPlan>,
    names: &AliasGenerator,
) -> Result<Option<Extended>> {
    // Descend to the node that produces the one row.
    let input = match (subquery, &subquery.inputs()[..]) {
        (LogicalPlan::EmptyRelation(empty), _) if empty.produce_one_row => {
            return Ok(Some(Extended {
                rows: outer.clone(),
                columns: Vec::new(),
            }));
        }
        (LogicalPlan::Aggregate(aggregate), _) if aggregate.group_expr.is_empty() => {
            return join_aggregate(outer, aggregate, values, names);
        }
        (_, [input]) => *input,
        _ => return Ok(None),
    };
    let Extended {
        mut rows,
        mut columns,
    } = or_give_up!(extend(outer, input, values, names)?);

    // Apply this node to the extended rows, with its expressions rewritten over their columns.
    let inline = |exprs: &[Expr]| -> Result<Option<Vec<Expr>>> {
        let exprs = or_give_up!(inlined(exprs, input.schema(), &columns)?);
        exprs
            .into_iter()
            .map(after_join)
            .collect::<Result<Vec<_>>>()
            .map(Some)
    };
    match subquery {
        LogicalPlan::SubqueryAlias(_) => {}
        LogicalPlan::Projection(projection) => columns = or_give_up!(inline(&projection.expr)?),
        LogicalPlan::Filter(filter) => {
            let condition =
                or_give_up!(inline(std::slice::from_ref(&filter.predicate))?).swap_remove(0);
            rows = LogicalPlanBuilder::from(rows).filter(condition)?.build()?;
        }
        // An unnest refers to its input's columns by name, so those must not clash with outer ones.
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

/// Joins `outer` with an aggregate that has no `GROUP BY`, by grouping on the correlation keys.
fn join_aggregate(
    outer: &LogicalPlan,
    aggregate: &Aggregate,
    values: Option<&LogicalPlan>,
    names: &AliasGenerator,
) -> Result<Option<Extended>> {
    let flat = or_give_up!(
        or_give_up!(Decorrelated::of(&aggregate.input, values, names)?).aggregated(aggregate)?
    );

    // The left join gives NULL to an outer row without a match. That is what every aggregate
    // returns for no rows, except that a count must be 0.
    let zero_if_count = |(call, column): (&Expr, &Expr)| match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call)
            if ["count", "approx_distinct", "regr_count"].contains(&call.func.name()) =>
        {
            let zero = ScalarValue::new_zero(&column.get_type(flat.rows.schema())?)?;
            when(column.clone().is_not_null(), column.clone()).otherwise(lit(zero))
        }
        _ => Ok(column.clone()),
    };
    let columns = aggregate
        .aggr_expr
        .iter()
        .zip(&flat.columns)
        .map(zero_if_count)
        .collect::<Result<_>>()?;
    Ok(Some(Extended {
        rows: flat.join(outer.clone(), JoinType::Left)?,
        columns,
    }))
}
