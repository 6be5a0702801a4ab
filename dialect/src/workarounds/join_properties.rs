//! What DataFusion knows about the input of a join, and wrongly keeps for its output.
//!
//! A constant is none after an outer join has added NULLs:
//!
//! ```text
//! SELECT b.c FROM range(3) AS a(k) LEFT JOIN (SELECT k, 1 AS c FROM (VALUES (0), (2)) AS v(k)) AS b
//! ON a.k = b.k ORDER BY b.c DESC, a.k
//! DataFusion: 1; NULL; 1
//! Tarn: NULL; 1; 1
//! ```
//!
//! Nor is it after grouping sets, which add NULLs too.
//!
//! The order of the build side starts anew for each row of the probe side. And a union whose inputs
//! have constants or equal columns is not always found to be in the order that they were sorted in.
//! Nor is the input of a window, where a constant or a unique key has saved the sort.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25052>

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::computed_keys::has_fragile_keys;
use crate::fence::{FenceExec, add_fences};

/// Hides the constants and the order of those rows for which they would not hold.
#[derive(Debug)]
pub struct ForgetAtJoins;

impl PhysicalOptimizerRule for ForgetAtJoins {
    fn name(&self) -> &str {
        "forget_at_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = add_fences(plan, &|plan| {
            if let Some(groups) = plan.downcast_ref::<AggregateExec>() {
                let has_sets = groups.group_expr().groups().len() > 1;
                let is_fragile = has_fragile_keys(groups);
                return plan
                    .map_children(|input| Ok(forget_if(is_fragile, input)))?
                    .transform_data(|groups| Ok(forget_if(has_sets, groups)));
            }
            if plan.is::<UnionExec>() {
                return plan.map_children(|input| {
                    let has_equalities = !input.equivalence_properties().eq_group().is_empty();
                    Ok(forget_if(has_equalities, input))
                });
            }
            if is_partitioned_window(&*plan) {
                return plan.map_children(|input| {
                    let known = input.equivalence_properties();
                    let implies_order =
                        !known.eq_group().is_empty() || !known.constraints().is_empty();
                    Ok(forget_if(implies_order, input))
                });
            }
            let hashed = plan.downcast_ref().map(HashJoinExec::join_type);
            let looped = plan.downcast_ref().map(NestedLoopJoinExec::join_type);
            let Some(&kind) = hashed.or(looped) else {
                return Ok(Transformed::no(plan));
            };
            // For each side: whether it may get NULLs, and whether it is the build side.
            let mut sides = [
                (matches!(kind, JoinType::Right | JoinType::Full), true),
                (matches!(kind, JoinType::Left | JoinType::Full), false),
            ]
            .into_iter();
            plan.map_children(|input| {
                let (gets_nulls, is_build) = sides.next().unwrap_or_default();
                let has_equalities = !input.equivalence_properties().eq_group().is_empty();
                let is_ordered = || input.output_ordering().is_some() || has_window(&*input);
                let is_wrong = gets_nulls && has_equalities || is_build && is_ordered();
                Ok(forget_if(is_wrong, input))
            })
        });
        Ok(rewritten?.data)
    }
}

fn forget_if(
    condition: bool,
    input: Arc<dyn ExecutionPlan>,
) -> Transformed<Arc<dyn ExecutionPlan>> {
    if condition {
        Transformed::yes(FenceExec::forgetful(input))
    } else {
        Transformed::no(input)
    }
}

fn is_partitioned_window(plan: &dyn ExecutionPlan) -> bool {
    let whole = plan.downcast_ref().map(WindowAggExec::window_expr);
    let bounded = plan.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let mut calls = whole.or(bounded).into_iter().flatten();
    calls.any(|call| !call.partition_by().is_empty())
}

/// Whether `plan` has a window, whose sort a later rule adds.
fn has_window(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<WindowAggExec>()
        || plan.is::<BoundedWindowAggExec>()
        || plan.children().iter().any(|input| has_window(&***input))
}

/// Keeps a limit out of a `DISTINCT` over a window. That works only for an input in no order, and
/// the window's sort has yet to be added.
pub fn above_windows(parent: &dyn ExecutionPlan, input: &dyn ExecutionPlan) -> bool {
    (parent.is::<GlobalLimitExec>() || parent.is::<LocalLimitExec>()) && has_window(input)
}
