//! The limit on the size of a plan.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use tarn_common::{Error, Result};

/// The most nodes in the plan of a CTE or a view.
const MAX_NODES: usize = 20_000;

/// Refuses a CTE or a view whose plan is too large. Each use of one is a copy of its plan, so a
/// short chain in which each uses the last twice would take all memory.
pub fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut nodes = 0;
    let walked = plan.apply_with_subqueries(|_| {
        nodes += 1;
        Ok(if nodes > MAX_NODES {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    if walked == TreeNodeRecursion::Stop {
        let error = Error::new(format!(
            "with its CTEs and views written out, the query has more steps than the limit of \
             {MAX_NODES}"
        ));
        return Err(error.with_help(["store a result that is used many times in a table"]));
    }
    Ok(())
}
