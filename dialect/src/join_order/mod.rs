//! Chooses the order of inner joins. DataFusion runs them as they were written.
//!
//! 1. `graph` takes adjacent inner joins apart into their inputs and conditions.
//! 2. `sizes` finds how many rows each table has, and samples its keys for their distinct values.
//! 3. `search` joins, again and again, the two parts whose result is smallest. The written order
//!    stays unless the new one is clearly cheaper.

mod graph;
mod search;
mod sizes;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use tarn_common::settings::Settings;

use self::graph::JoinGraph;
use self::search::Estimates;
use self::sizes::Sizes;

/// Reorders the joins of an optimized plan.
pub async fn reorder_joins(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    if !Settings::of(session.config_options()).optimize {
        return Ok(plan);
    }
    let mut graphs = Vec::new();
    plan.apply_with_subqueries(|node| {
        graphs.extend(JoinGraph::of(node));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut sizes = Sizes::default();
    for graph in &graphs {
        // The query itself may skip the rows that could not be read, and reports them if not.
        if sizes.measure(graph, session).await.is_err() {
            return Ok(plan);
        }
    }
    if !sizes.has_samples() {
        return Ok(plan);
    }

    let reordered = plan.transform_down_with_subqueries(|node| {
        let better = JoinGraph::of(&node).and_then(|graph| {
            let order = Estimates::of(&graph, &sizes)?.better_order(&graph.written)?;
            Some(graph.plan(&order))
        });
        better.map_or(Ok(Transformed::no(node)), |plan| plan.map(Transformed::yes))
    });
    Ok(reordered?.data)
}
