//! Keeps a filter on the column that it was written for.
//!
//! ```text
//! COPY (SELECT 1 AS k, 2 AS next) TO 'ambiguous_a.parquet';
//! COPY (SELECT 2 AS k) TO 'ambiguous_b.parquet';
//! CREATE EXTERNAL TABLE a STORED AS PARQUET LOCATION 'ambiguous_a.parquet';
//! CREATE EXTERNAL TABLE b STORED AS PARQUET LOCATION 'ambiguous_b.parquet';
//! SELECT a.k, b.k FROM a JOIN b ON a.next = b.k JOIN b AS c ON c.k = b.k
//! DataFusion: (no rows)
//! Tarn: 1, 2
//! ```
//!
//! In a physical plan, columns have no table qualifier, and DataFusion pushes a filter down by the
//! names of its columns. Above a join of two tables that both have a `k`, it may pick the wrong
//! one. Here the filter that the second join derives for `b.k` skips the file of `a`.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25244>

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;

/// The row limit that marks a fence. DataFusion pushes no filter through a limit, and no query has
/// a limit this large.
const FENCE: usize = usize::MAX;

/// Wraps one of DataFusion's physical filter pushdown rules, and stops it at every operator whose
/// input or output has two columns of one name.
#[derive(Debug)]
pub struct UnambiguousFilterPushdown(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

fn has_ambiguous_columns(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let schema = plan.schema();
    let mut names = HashSet::new();
    !schema
        .fields()
        .iter()
        .all(|field| names.insert(field.name()))
}

impl PhysicalOptimizerRule for UnambiguousFilterPushdown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // Put a fence above each operator that has ambiguous columns.
        let fenced = plan.transform_up(|plan| {
            if has_ambiguous_columns(&plan)
                || plan.children().into_iter().any(has_ambiguous_columns)
            {
                Ok(Transformed::yes(
                    Arc::new(LocalLimitExec::new(plan, FENCE)) as _
                ))
            } else {
                Ok(Transformed::no(plan))
            }
        });

        // Run DataFusion's rule, and then take the fences out again.
        let optimized = self.0.optimize(fenced?.data, config)?;
        let unfenced = optimized.transform_up(|plan| match plan.downcast_ref::<LocalLimitExec>() {
            Some(fence) if fence.fetch() == FENCE => {
                Ok(Transformed::yes(Arc::clone(fence.input())))
            }
            _ => Ok(Transformed::no(plan)),
        });
        Ok(unfenced?.data)
    }
}
