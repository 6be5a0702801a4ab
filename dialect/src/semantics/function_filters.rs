//! A filter on the result of a table function never changes what the function sees.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::workarounds::move_constants_right;

/// Wraps DataFusion's filter pushdown, and stops it above an extension node if a term of the filter
/// has no column.
///
/// A node can block a term only by naming its columns. So `WHERE random() < 0.5` would be pushed
/// into a table function's input, and change what the function sees.
#[derive(Debug)]
pub struct PushDownFilters(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // DataFusion merges a chain of filters, so look at the whole chain and the node below it.
        let mut below = &mut plan;
        let mut columnless = false;
        while let LogicalPlan::Filter(filter) = below {
            move_constants_right(&mut filter.predicate);
            columnless |= split_conjunction(&filter.predicate)
                .iter()
                .any(|term| !term.any_column_refs());
            below = Arc::make_mut(&mut filter.input);
        }
        if columnless && matches!(below, LogicalPlan::Extension(_)) {
            Ok(Transformed::no(plan))
        } else {
            self.0.rewrite(plan, config)
        }
    }
}
