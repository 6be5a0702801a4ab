//! Where in a plan a subquery may stand.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Union};
use tarn_common::Error;

use super::scope::has_subquery;
use super::single::single_rows;

/// Moves the subqueries of one node to where they can be computed.
pub fn movable(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &mut plan {
        // Only above a join can a subquery refer to both sides.
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            if let Some(condition) = join.filter.take_if(|condition| has_subquery(condition)) {
                return Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(
                    condition,
                    Arc::new(plan),
                )?)));
            }
        }
        // DataFusion computes VALUES while it plans.
        LogicalPlan::Values(values) if values.values.iter().flatten().any(has_subquery) => {
            let select = |row: &Vec<Expr>| {
                let columns = row
                    .iter()
                    .zip(values.schema.fields())
                    .map(|(value, field)| value.clone().alias(field.name()));
                LogicalPlanBuilder::empty(true)
                    .project(columns)?
                    .build()
                    .and_then(single_rows)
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
        // By the standard it would sum up the outer query's rows.
        LogicalPlan::Aggregate(own)
            if own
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
