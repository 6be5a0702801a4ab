//! Aggregates that DataFusion answers from statistics, and should not.
//!
//! It counts one distinct value where there may be none:
//!
//! ```text
//! SELECT count(DISTINCT x), count(DISTINCT g) FROM (VALUES (1, 'a'), (2, 'b')) AS t(x, g)
//! WHERE x = 2 AND g = 'a'
//! DataFusion: 1, 1
//! Tarn: 0, 0
//! ```
//!
//! And for an aggregate with a `FILTER`, it answers the next aggregate below:
//!
//! ```text
//! SELECT count(*) FILTER (WHERE n > 1) FROM (SELECT count(*) AS n FROM (VALUES (1), (2)) AS t(x))
//! DataFusion: error: does not match
//! Tarn: 1
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

/// The rule that answers aggregates from statistics.
pub const STATISTICS_RULE: &str = "aggregate_statistics";

/// Whether `plan` has an aggregate without keys that has a `DISTINCT` or a `FILTER`.
pub fn misleads_statistics(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    plan.exists(|operator| {
        Ok(operator
            .downcast_ref::<AggregateExec>()
            .is_some_and(|total| {
                let has_filter = total.filter_expr().iter().any(Option::is_some);
                let is_distinct = total.aggr_expr().iter().any(|call| call.is_distinct());
                total.group_expr().is_empty() && (has_filter || is_distinct)
            }))
    })
}
