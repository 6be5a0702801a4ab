//! A sort above an `OFFSET` or a `LIMIT`, which must not change the rows that those pick.
//!
//! ```text
//! SELECT x FROM (SELECT x FROM (VALUES (2), (3), (9)) AS t(x) ORDER BY x DESC OFFSET 1) ORDER BY x
//! DataFusion: 3; 9
//! Tarn: 2; 3
//! ```
//!
//! DataFusion pushes the outer sort below the limit, where it replaces the inner one.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/23534>
//!
//! It also drops a sort whose first key is not selected:
//!
//! ```text
//! (SELECT x FROM (VALUES (1, 'b'), (2, 'a')) AS t(x, y) ORDER BY y OFFSET 1) UNION ALL
//! SELECT 0 WHERE false UNION ALL SELECT x FROM (VALUES (0)) AS t(x) WHERE x > 0
//! DataFusion: 2
//! Tarn: 1
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Limit, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::GlobalLimitExec;

/// Stops sorts above every limit.
pub fn above_limits(_: &dyn ExecutionPlan, operator: &dyn ExecutionPlan) -> bool {
    operator.is::<GlobalLimitExec>()
}

/// Moves a limit below the projections and aliases under it, so that it is next to its sort.
pub fn limit_before_projecting(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Limit(limit)
            if matches!(
                *limit.input,
                LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)
            ) =>
        {
            Arc::unwrap_or_clone(limit.input).map_children(|input| {
                let limit = Limit {
                    skip: limit.skip.clone(),
                    fetch: limit.fetch.clone(),
                    input: Arc::new(input),
                };
                limit_before_projecting(LogicalPlan::Limit(limit))
                    .map(|moved| Transformed::yes(moved.data))
            })
        }
        other => Ok(Transformed::no(other)),
    }
}
