//! Moves subqueries to nodes where they can be computed.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Union};
use tarn_common::Error;

use super::scope::has_subquery;
use super::single::enforce_single_row;

/// Rewrites a node that cannot compute its subqueries where they stand. Also refuses an aggregate
/// that takes only outer columns.
pub fn relocate_subqueries(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &mut plan {
        // A subquery can refer to both sides of a join only from a filter above it.
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            if let Some(condition) = join.filter.take_if(|condition| has_subquery(condition)) {
                return Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(
                    condition,
                    Arc::new(plan),
                )?)));
            }
        }
        // DataFusion evaluates VALUES at planning time, so each row becomes a SELECT of a union.
        LogicalPlan::Values(values) if values.values.iter().flatten().any(has_subquery) => {
            let select = |row: &Vec<Expr>| {
                let columns = row
                    .iter()
                    .zip(values.schema.fields())
                    .map(|(value, field)| value.clone().alias(field.name()));
                LogicalPlanBuilder::empty(true)
                    .project(columns)?
                    .build()
                    .and_then(enforce_single_row)
                    .map(|row| Arc::new(row.data))
            };
            let mut rows = values
                .values
                .iter()
                .map(select)
                .collect::<Result<Vec<_>>>()?;
            return Ok(Transformed::yes(match rows.len() {
                1 => Arc::unwrap_or_clone(rows.swap_remove(0)),
                _ => LogicalPlan::Union(Union::try_new_with_loose_types(rows)?),
            }));
        }
        // By the standard, such a call would aggregate the rows of the outer query.
        LogicalPlan::Aggregate(aggregate)
            if aggregate
                .aggr_expr
                .iter()
                .any(|call| call.contains_outer() && !call.any_column_refs()) =>
        {
            let error = Error::new("an aggregate in a subquery takes a column of that subquery");
            return Err(error
                .with_help(["move it to the query whose columns it takes"])
                .into());
        }
        _ => {}
    }
    Ok(Transformed::no(plan))
}
