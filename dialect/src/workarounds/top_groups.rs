//! An aggregate below `ORDER BY ... LIMIT`, which DataFusion tells to keep only the first groups.
//!
//! It finds the sort key by its name, even where that name has got another value:
//!
//! ```text
//! SELECT 10 - x AS x FROM (VALUES (2), (3)) AS t(x) GROUP BY t.x ORDER BY x LIMIT 1
//! DataFusion: 8
//! Tarn: 7
//! ```
//!
//! And it does so below a window, which needs all groups.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::projection::ProjectionExec;

/// The operators that only sort or move rows.
const MOVING: [&str; 5] = [
    "CoalescePartitionsExec",
    "RepartitionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortPreservingMergeExec",
];

/// Stops the search for an aggregate at any operator that does more than move rows or rename their
/// columns.
pub fn below_changed_rows(parent: &dyn ExecutionPlan, input: &dyn ExecutionPlan) -> bool {
    if let Some(aggregate) = parent.downcast_ref::<AggregateExec>() {
        return aggregate.mode().input_mode() == AggregateInputMode::Raw;
    }
    if let Some(projection) = parent.downcast_ref::<ProjectionExec>() {
        let before = input.schema();
        return projection.expr().iter().any(|column| {
            column.expr.downcast_ref::<Column>().is_none_or(|source| {
                source.name() != column.alias && before.index_of(&column.alias).is_ok()
            })
        });
    }
    // The search ends by itself where rows may be dropped.
    let keeps_rows = matches!(
        parent.cardinality_effect(),
        CardinalityEffect::Equal | CardinalityEffect::GreaterEqual
    );
    keeps_rows && !MOVING.contains(&parent.name())
}

/// Takes the limit out of a `DISTINCT` whose input has turned out to be ordered. DataFusion would
/// then look for a direction, and fail. The `LIMIT` above still holds.
pub fn drop_distinct_limit(
    plan: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if let Some(groups) = plan.downcast_ref::<AggregateExec>()
        && groups
            .limit_options()
            .is_some_and(|limit| limit.descending.is_none())
        && groups.aggr_expr().is_empty()
        && !groups.is_unordered_unfiltered_group_by_distinct()
    {
        return Ok(Transformed::yes(Arc::new(
            groups.with_new_limit_options(None),
        )));
    }
    Ok(Transformed::no(plan))
}
