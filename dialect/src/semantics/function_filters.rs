//! A filter on the result of a table function never changes what the function sees.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::workarounds::constants_last;

/// DataFusion's filter push-down, stopped at extension nodes for predicates without a column.
/// No node can object to those, so `WHERE random() < 0.5` would change what a function sees.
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
        let (mut below, mut columnless) = (&mut plan, false);
        while let LogicalPlan::Filter(filter) = below {
            constants_last(&mut filter.predicate);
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
