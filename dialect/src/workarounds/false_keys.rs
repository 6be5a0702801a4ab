//! Columns that DataFusion takes to be unique where they are not. Tarn hides all such knowledge.
//!
//! It takes a cast of a key for the key:
//!
//! ```text
//! SELECT count(DISTINCT s) FROM (SELECT x, sum(x) AS s FROM (VALUES (1.1), (1.2)) AS t(x) GROUP BY x)
//! GROUP BY CAST(x AS INT)
//! DataFusion: 1; 1
//! Tarn: 2
//! ```
//!
//! A key that a join has repeated becomes unique again in a `GROUP BY` of more columns:
//!
//! ```text
//! SELECT count(*) FROM (SELECT DISTINCT k, m FROM (SELECT k, m, count(*) FROM
//! (SELECT k FROM (VALUES (1)) AS a(k) GROUP BY k) CROSS JOIN (VALUES (1), (2)) AS b(m) GROUP BY k, m))
//! DataFusion: 1
//! Tarn: 2
//! ```
//!
//! And it stays unique through an `unnest`:
//!
//! ```text
//! SELECT DISTINCT k FROM (SELECT k, unnest(xs) FROM (
//! SELECT k, array_agg(x) AS xs FROM (VALUES (1, 1), (1, 2)) AS t(k, x) GROUP BY k))
//! DataFusion: 1; 1
//! Tarn: 1
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24787>

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::optimizer::OptimizerRule;

/// The rules that drop a key, a `DISTINCT` or a join if some columns are unique.
pub const KEY_RULES: [&str; 4] = [
    "eliminate_duplicated_expr",
    "eliminate_join",
    "optimize_projections",
    "replace_distinct_aggregate",
];

/// Takes the keys out of the schema of `plan`. They come back whenever that is computed again.
pub fn hide_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(Transformed::no(plan));
    }
    let schema = match &mut plan {
        LogicalPlan::Aggregate(node) => &mut node.schema,
        LogicalPlan::Distinct(Distinct::On(node)) => &mut node.schema,
        LogicalPlan::EmptyRelation(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::RecursiveQuery(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::TableScan(node) => &mut node.projected_schema,
        LogicalPlan::Union(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        LogicalPlan::Subquery(node) => {
            node.subquery = Arc::new(hide_keys(LogicalPlan::clone(&node.subquery))?.data);
            return Ok(Transformed::yes(plan));
        }
        // The others have the schema of their input.
        _ => return plan.map_children(hide_keys),
    };
    let plain =
        DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?;
    *schema = Arc::new(plain);
    Ok(Transformed::yes(plan))
}

/// Hides the keys that `rule` would see in `plan`, if it is one of [`KEY_RULES`].
pub fn hide_keys_from(rule: &dyn OptimizerRule, plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match plan {
        _ if !KEY_RULES.contains(&rule.name()) => plan,
        // Such a rule walks the plan itself.
        _ if rule.apply_order().is_none() => plan.transform_up_with_subqueries(hide_keys)?.data,
        LogicalPlan::Sort(_) | LogicalPlan::Distinct(_) => plan.map_children(hide_keys)?.data,
        _ => plan,
    })
}
