//! Keeps a filter on the column that it was written for.
//!
//! In a physical plan, columns have no tables, and DataFusion moves a filter down by its columns'
//! names. After a join of two tables that both have an `id`, it may end up on the other one.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;

/// No filter passes a limit, and no query has this one.
const FENCE: usize = usize::MAX;

/// One of DataFusion's rules that move filters, stopped wherever a name is ambiguous.
#[derive(Debug)]
pub struct AroundNamesakes(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

fn has_namesakes(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let (schema, mut names) = (plan.schema(), HashSet::new());
    !schema
        .fields()
        .iter()
        .all(|field| names.insert(field.name()))
}

impl PhysicalOptimizerRule for AroundNamesakes {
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
        let fenced = plan.transform_up(|plan| {
            match has_namesakes(&plan) || plan.children().into_iter().any(has_namesakes) {
                true => Ok(Transformed::yes(
                    Arc::new(LocalLimitExec::new(plan, FENCE)) as _
                )),
                false => Ok(Transformed::no(plan)),
            }
        });
        let opened = self
            .0
            .optimize(fenced?.data, config)?
            .transform_up(|plan| match plan.downcast_ref::<LocalLimitExec>() {
                Some(fence) if fence.fetch() == FENCE => {
                    Ok(Transformed::yes(Arc::clone(fence.input())))
                }
                _ => Ok(Transformed::no(plan)),
            });
        Ok(opened?.data)
    }
}
