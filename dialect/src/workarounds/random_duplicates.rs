//! Below a `DISTINCT`, DataFusion drops the rows that a join repeats, even if a call such as `uuid()`
//! would tell them apart.
//!
//! ```text
//! SELECT count(DISTINCT uuid()) FROM (VALUES (1)) AS a(k) JOIN (VALUES (1), (1)) AS b(k) ON a.k = b.k
//! DataFusion: 1
//! Tarn: 2
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

/// Runs the rule that eliminates joins, unless the plan has such a call.
pub fn keep_random_duplicates(
    rule: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if has_volatile_call(&plan)? {
        return Ok(Transformed::no(plan));
    }
    rule.rewrite(plan, config)
}

/// Whether `plan` or one of its subqueries calls a function such as `random()`.
pub fn has_volatile_call(plan: &LogicalPlan) -> Result<bool> {
    let stop_at_call = |expr: &Expr| {
        Ok(if expr.is_volatile() {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    let walk = plan.apply_with_subqueries(|node| node.apply_expressions(stop_at_call))?;
    Ok(walk == TreeNodeRecursion::Stop)
}
