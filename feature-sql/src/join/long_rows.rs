//! Keeps rows with long arrays in the small batches that the join returns them in.
//!
//! DataFusion deals the join's one stream out to all threads. On the way it gathers thousands of
//! rows into a batch, whatever their size, and counts none of them against the memory limit.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use super::operator::PointInTimeExec;
use crate::aggregates::AggregateParameter;

/// A row that can have this many items in its arrays is long.
const LONG_ROW_ITEMS: usize = 1000;

/// Removes the round-robin repartitions of long rows.
#[derive(Debug)]
pub struct KeepLongRows;

impl PhysicalOptimizerRule for KeepLongRows {
    fn name(&self) -> &str {
        "keep_long_rows"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let kept = plan.transform_up(|plan| match plan.downcast_ref::<RepartitionExec>() {
            Some(dealing)
                if matches!(dealing.partitioning(), Partitioning::RoundRobinBatch(_))
                    && has_long_rows(&**dealing.input()) =>
            {
                Ok(Transformed::yes(Arc::clone(dealing.input())))
            }
            _ => Ok(Transformed::no(plan)),
        });
        Ok(kept?.data)
    }
}

/// Whether `plan` has arrays, and is or takes its rows from a join whose arrays can be long.
fn has_long_rows(plan: &dyn ExecutionPlan) -> bool {
    let items = plan
        .downcast_ref::<PointInTimeExec>()
        .map_or(0, |operator| {
            let measures = operator
                .join
                .groups
                .iter()
                .flat_map(|group| &group.measures);
            let counts = measures.map(|measure| match measure.aggregate.parameter {
                Some(AggregateParameter::Count(count)) => count,
                _ => 0,
            });
            counts.sum()
        });
    let schema = plan.schema();
    let has_arrays = schema
        .fields()
        .iter()
        .any(|field| field.data_type().is_nested());
    let first_input = || {
        plan.children()
            .first()
            .is_some_and(|input| has_long_rows(&***input))
    };
    has_arrays && (items >= LONG_ROW_ITEMS || first_input())
}
