//! From an optimized plan to operators that keep to the statement's guards and limits.
//!
//! What is added here would hinder the logical optimizer, and is never sent to a cluster. An
//! executor adds it to the step that it runs.

mod attempt;
mod calendar_frames;
mod checkpoint;
mod collected_text;
mod deferred;
mod frame_results;
mod frames;
mod in_memory;
mod join_cases;
mod large_limits;
mod loop_joins;
mod nested_text;
mod repeated_values;
mod result_order;
mod short_circuit;
mod supervised;
mod unordered_literals;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use tarn_common::limits::memory_limit;
use tarn_common::rows::Pipeline;

use self::attempt::compile_attempt;
pub use self::attempt::{Attempt, Attempted, attempt};
use self::calendar_frames::with_calendar_frame;
use self::checkpoint::add_checkpoints;
use self::collected_text::collect_copies;
use self::deferred::has_lambda;
use self::frames::with_any_frame;
use self::join_cases::keep_cases_whole;
use self::large_limits::sort_in_full;
use self::result_order::keep_result_order;
use self::short_circuit::short_circuit;
use self::supervised::supervise;
use self::unordered_literals::hide_unordered_literals;
use crate::join_order::reorder_joins;
use crate::operands::unmark_cast;
use crate::optimizer::check_patches;
use crate::rewrite::rewrite;
use crate::semantics::{SharedRowsPlanner, guard_join_keys};
use crate::subqueries::ApplyPlanner;
use crate::workarounds;

/// The planners of extension nodes.
pub type Planners = Vec<Arc<dyn ExtensionPlanner + Send + Sync>>;

/// Optimizes and compiles a plan that treats each row alone.
pub fn compile_pipeline(state: &SessionState, plan: &LogicalPlan) -> tarn_common::Result<Pipeline> {
    Pipeline::compile(state, &executable(state.optimize(plan)?, state)?)
}

/// Makes the last changes to an optimized plan.
fn executable(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let mut plan = plan
        .transform_up_with_subqueries(|node| {
            retype_lambdas(node)?
                .transform_data(workarounds::extract_null_safe_keys)?
                .transform_data(workarounds::allow_recursive_nulls)?
                .transform_data(guard_join_keys)?
                .transform_data(workarounds::name_join_keys)?
                .transform_data(add_checkpoints)
        })?
        .data;

    // Each of these may put a projection on top of its node, so each gets a walk of its own.
    let node_rewrites = [
        workarounds::hoist_keys,
        workarounds::hoist_group_keys,
        collect_copies,
        hide_unordered_literals,
        workarounds::limit_before_projecting,
    ];
    for rewrite_node in node_rewrites {
        plan = plan.transform_up_with_subqueries(rewrite_node)?.data;
    }
    let rewritten = rewrite(plan, |expr, schema| {
        unmark_cast(expr)
            .transform_data(|expr| short_circuit(expr, schema, session.execution_props()))?
            .transform_data(|expr| compile_attempt(expr, schema, session.execution_props()))?
            .transform_data(|expr| with_calendar_frame(expr, schema, session))?
            .transform_data(|expr| Ok(with_any_frame(expr, session)))
    });
    let plan = rewritten?.data;
    Ok(plan
        .transform_up_with_subqueries(|node| keep_cases_whole(node, session.execution_props()))?
        .data)
}

/// Brings the parameters of a node's lambdas up to date. The optimizer may have found that the items
/// of an array are never NULL.
fn retype_lambdas(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    // A scan's filters are its provider's to read.
    if matches!(plan, LogicalPlan::TableScan(_)) || !plan.expressions().iter().any(has_lambda) {
        return Ok(Transformed::no(plan));
    }
    let schema = merge_schema(&plan.inputs());
    plan.map_expressions(|expr| workarounds::resolve_lambdas(expr, &schema))
}

/// DataFusion's physical planner, with the planners of the extension nodes.
pub struct TarnQueryPlanner(Planners);

impl TarnQueryPlanner {
    pub fn new(mut planners: Planners) -> Self {
        planners.push(Arc::new(ApplyPlanner));
        planners.push(Arc::new(SharedRowsPlanner));
        Self(planners)
    }
}

impl std::fmt::Debug for TarnQueryPlanner {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("TarnQueryPlanner")
    }
}

#[async_trait]
impl QueryPlanner for TarnQueryPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        check_patches()?;
        let plan = executable(reorder_joins(plan.clone(), session).await?, session)?;
        let operators = DefaultPhysicalPlanner::with_extension_planners(self.0.clone())
            .create_physical_plan(&plan, session)
            .await?;
        let operators = operators
            .transform_up(workarounds::drop_distinct_limit)?
            .data;
        let operators = workarounds::deduplicate_recursions(keep_result_order(operators)?.data)?;
        supervise(sort_in_full(operators, memory_limit(&session.task_ctx()))?)
    }
}
