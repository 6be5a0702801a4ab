//! A sort for a large `LIMIT` spills. DataFusion's sort for a limit keeps all its rows in memory.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

/// The share of the memory limit that a row is allowed. Every thread keeps rows of its own.
const BYTES_PER_ROW: usize = 8 << 10;

/// Takes the limit out of each sort whose rows may not fit in `memory_limit`, and puts it above.
pub fn sort_in_full(
    plan: Arc<dyn ExecutionPlan>,
    memory_limit: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let replaced = plan.transform_up(|plan| {
        let (Some(sort), Some(rows)) = (plan.downcast_ref::<SortExec>(), plan.fetch()) else {
            return Ok(Transformed::no(plan));
        };
        if rows <= memory_limit / BYTES_PER_ROW {
            return Ok(Transformed::no(plan));
        }
        let full = SortExec::new(sort.expr().clone(), Arc::clone(sort.input()))
            .with_preserve_partitioning(sort.preserve_partitioning());
        let limited = LocalLimitExec::new(Arc::new(full), rows);
        Ok(Transformed::yes(Arc::new(limited) as _))
    });
    Ok(replaced?.data)
}
