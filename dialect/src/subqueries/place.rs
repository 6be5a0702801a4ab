//! Moves subqueries to nodes where they can be computed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Sort, Union, Window,
};
use tarn_common::Error;

use super::single::enforce_single_row;
use crate::rewrite::hoist;
use crate::scope::{has_subquery, is_subquery, outer_columns, subquery_of};

/// Rewrites a node that cannot compute its subqueries where they stand.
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
        LogicalPlan::Join(join) if join.filter.as_ref().is_some_and(has_subquery) => {
            let sides = [
                Arc::clone(join.left.schema()),
                Arc::clone(join.right.schema()),
            ];
            return hoist_subqueries(plan, &sides);
        }
        LogicalPlan::Sort(Sort { input, .. })
        | LogicalPlan::Window(Window { input, .. })
        | LogicalPlan::Aggregate(Aggregate { input, .. }) => {
            let inputs = [Arc::clone(input.schema())];
            if plan.expressions().iter().any(has_subquery) {
                return hoist_subqueries(plan, &inputs);
            }
        }
        _ => {}
    }
    Ok(Transformed::no(plan))
}

/// Computes the subqueries of `plan` in projections of its inputs, whose schemas are `inputs`.
fn hoist_subqueries(plan: LogicalPlan, inputs: &[DFSchemaRef]) -> Result<Transformed<LogicalPlan>> {
    let hoisted = hoist(plan, &mut |expr, hoisted| {
        expr.transform_down(|part| {
            if !is_subquery(&part) {
                return Ok(Transformed::no(part));
            }

            // Of the columns that the subquery uses, some may come from queries further out.
            let mut columns = Vec::from_iter(part.column_refs().into_iter().cloned());
            if let Some(subquery) = subquery_of(&part) {
                columns.extend(outer_columns(subquery)?);
            }
            let is_used = |input: &usize| columns.iter().any(|c| inputs[*input].has_column(c));
            let input = match Vec::from_iter((0..inputs.len()).filter(is_used))[..] {
                [] => 0,
                [input] => input,
                _ => return Err(both_sides().into()),
            };
            let column = hoisted.column(input, part);
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        })
    });
    hoisted?.transform_data(|plan| plan.transform_up(enforce_single_row))
}

/// The error for a subquery that no input of a join can compute.
pub fn both_sides() -> Error {
    Error::new("a subquery in the ON of an outer join may refer to only one side of it")
}
