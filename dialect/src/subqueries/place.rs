//! Moves subqueries to nodes where they can be computed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, Spans};
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Sort, Subquery,
    Union, Window, exists, lit, not_exists,
};
use tarn_common::Error;

use super::single::enforce_single_row;
use crate::rewrite::hoist;
use crate::scope::{
    from_inside, has_subquery, is_lateral, is_subquery, outer_columns, subquery_of,
};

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
            let needs_both =
                |part: &Expr| Ok(is_subquery(part) && input_of(part, &sides)?.is_none());
            if let Some(condition) = &join.filter
                && condition.exists(needs_both)?
            {
                let columns = Vec::from_iter(join.schema.iter().map(Expr::from));
                let rows = LogicalPlanBuilder::from(match_in_subquery(join, condition)?);
                return rows.project(columns)?.build().map(Transformed::yes);
            }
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
            let input = input_of(&part, inputs)?.ok_or_else(both_sides)?;
            let column = hoisted.column(input, part);
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        })
    });
    hoisted?.transform_data(|plan| plan.transform_up(enforce_single_row))
}

/// The index of the input that can compute `subquery`, or `None` if it refers to several.
fn input_of(subquery: &Expr, inputs: &[DFSchemaRef]) -> Result<Option<usize>> {
    // Of the columns that the subquery uses, some may come from queries further out.
    let mut columns = Vec::from_iter(subquery.column_refs().into_iter().cloned());
    if let Some(plan) = subquery_of(subquery) {
        columns.extend(outer_columns(plan)?);
    }
    let is_used = |input: &usize| columns.iter().any(|c| inputs[*input].has_column(c));
    Ok(
        match Vec::from_iter((0..inputs.len()).filter(is_used))[..] {
            [] => Some(0),
            [input] => Some(input),
            _ => None,
        },
    )
}

/// Rewrites a join that keeps the rows of one side, so that a correlated subquery finds the rows of
/// the other side that meet `condition`.
fn match_in_subquery(join: &Join, condition: &Expr) -> Result<LogicalPlan> {
    use JoinType::{Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
    let (kept, other) = match join.join_type {
        _ if is_lateral(&join.right) => return Err(both_sides().into()),
        Left | LeftSemi | LeftAnti => (&join.left, &join.right),
        Right | RightSemi | RightAnti => (&join.right, &join.left),
        _ => return Err(both_sides().into()),
    };
    let condition = from_inside(condition.clone(), kept.schema())?;
    let matches = LogicalPlan::Filter(Filter::try_new(condition, Arc::clone(other))?);
    let matches = Arc::new(enforce_single_row(matches)?.data);

    let kept = LogicalPlanBuilder::new_from_arc(Arc::clone(kept));
    let rows = match join.join_type {
        LeftSemi | RightSemi => kept.filter(exists(matches))?,
        LeftAnti | RightAnti => kept.filter(not_exists(matches))?,
        _ => {
            let lateral = LogicalPlan::Subquery(Subquery {
                outer_ref_columns: matches.all_out_ref_exprs(),
                subquery: matches,
                spans: Spans::new(),
            });
            kept.join_on(lateral, Left, [lit(true)])?
        }
    };
    rows.build()
}

/// The error for a subquery that no input of a join can compute.
pub fn both_sides() -> Error {
    Error::new("a subquery in the ON of a FULL or LATERAL join may refer to only one side of it")
}
