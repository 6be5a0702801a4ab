//! Keeps sorted rows in order on their way out of a plan. DataFusion spreads them over the threads for
//! a projection or a filter above the sort, and they then come back in any order.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

/// Takes out the round robin between the last sort and the result.
pub fn keep_result_order(
    plan: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if let Some(spread) = plan.downcast_ref::<RepartitionExec>()
        && matches!(spread.partitioning(), Partitioning::RoundRobinBatch(_))
        && spread.input().output_partitioning().partition_count() == 1
        && is_sorted(spread.input())
    {
        return Ok(Transformed::yes(Arc::clone(spread.input())));
    }
    let is_on_the_way = passes_rows_on(&plan)
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<DataSinkExec>()
        || plan.is::<ScalarSubqueryExec>();
    if is_on_the_way {
        plan.map_children(keep_result_order)
    } else {
        Ok(Transformed::no(plan))
    }
}

fn passes_rows_on(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
}

/// Whether the rows come from a sort. Its keys may have been dropped since, so the plan's own account
/// of its order does not tell.
fn is_sorted(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<SortExec>()
        || plan.is::<SortPreservingMergeExec>()
        || passes_rows_on(plan) && plan.children().into_iter().all(is_sorted)
}
