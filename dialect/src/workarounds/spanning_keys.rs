//! A join key that is computed from several tables. DataFusion takes inner joins apart to put them
//! in a new order, and loses the condition if it no longer has those tables on one side.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (1)) AS a(x)
//! JOIN ((VALUES (2)) AS b(y) CROSS JOIN (VALUES (3)) AS c(z)) ON x = y + z
//! DataFusion: 1
//! Tarn: 0
//! ```
//!
//! It also loses a key that has been simplified to a constant.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

/// Runs DataFusion's rule that reorders joins, unless the plan has such a key. The rule takes the
/// whole plan at once.
pub fn keep_spanning_keys(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let walked = plan.apply_with_subqueries(|node| {
        let spans = match node {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
                keys.any(|key| !key.any_column_refs() || !is_of_one_table(key, node))
            }
            _ => false,
        };
        Ok(if spans {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    if walked == TreeNodeRecursion::Stop {
        return Ok(Transformed::no(plan));
    }
    stock.rewrite(plan, config)
}

/// Whether all columns of `key` come from one of the relations that inner joins combine in `plan`.
fn is_of_one_table(key: &Expr, plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            is_of_one_table(key, &join.left) || is_of_one_table(key, &join.right)
        }
        table => key
            .column_refs()
            .iter()
            .all(|column| table.schema().has_column(column)),
    }
}
