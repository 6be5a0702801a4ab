//! Computed columns that DataFusion moves below a filter, or copies into other expressions.
//!
//! Below the filter, a column is computed for the rows that the filter was to keep from it:
//!
//! ```text
//! SET datafusion.execution.target_partitions = 1;
//! SELECT x, y % x + z FROM (VALUES (0, 1, 1), (2, 3, 1)) AS t(x, y, z) WHERE x <> 0
//! DataFusion: error: Divide by zero
//! Tarn: 2, 2
//! ```
//!
//! A filter that is pushed through a projection gets a copy of a column's expression for each use
//! of the column. Through a chain of projections, its size grows exponentially.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

/// The most projections that may each multiply the size of one filter.
const MAX_MULTIPLYING: usize = 3;

/// Keeps a projection that computes a column where it is. A scan or a join does not move it, and
/// only learns from it which columns are needed.
pub fn below_computations(parent: &dyn ExecutionPlan, input: &dyn ExecutionPlan) -> bool {
    let is_scan_or_join = input.children().is_empty() || input.name().ends_with("JoinExec");
    computes(parent) && !is_scan_or_join
}

/// Keeps a filter above the columns that were computed for it. They may have a guard below.
pub fn between_filter_and_computations(
    parent: &dyn ExecutionPlan,
    input: &dyn ExecutionPlan,
) -> bool {
    parent.is::<FilterExec>() && computes(input)
}

/// Whether `plan` is a projection that computes a column.
fn computes(plan: &dyn ExecutionPlan) -> bool {
    plan.downcast_ref::<ProjectionExec>()
        .is_some_and(|projection| {
            let mut exprs = projection.expr().iter().map(|column| &column.expr);
            exprs.any(|expr| !expr.is::<Column>() && !expr.is::<Literal>())
        })
}

/// Stops filters above a chain of projections that would multiply their size.
pub fn above_repeated_columns(_: &dyn ExecutionPlan, operator: &dyn ExecutionPlan) -> bool {
    let chain = std::iter::successors(Some(operator), |plan| {
        plan.children().last().map(|input| &***input)
    });
    let mut multiplying = chain.filter(|plan| multiplies(*plan));
    multiplies(operator) && multiplying.nth(MAX_MULTIPLYING).is_some()
}

/// Whether `plan` is a projection that computes a column from more than one use of a column.
fn multiplies(plan: &dyn ExecutionPlan) -> bool {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else {
        return false;
    };
    projection.expr().iter().any(|column| {
        let mut uses = 0;
        // The closure never fails.
        let _ = column.expr.apply(|part| {
            uses += usize::from(part.is::<Column>());
            Ok(TreeNodeRecursion::Continue)
        });
        uses > 1
    })
}

/// Runs DataFusion's rule that makes outer joins inner ones, except above such a chain. The rule
/// pushes a copy of each filter through all projections below it.
pub fn skip_long_inlining(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    fn projection(plan: &LogicalPlan) -> Option<&Projection> {
        match plan {
            LogicalPlan::Projection(projection) => Some(projection),
            _ => None,
        }
    }
    let LogicalPlan::Filter(filter) = &plan else {
        return stock.rewrite(plan, config);
    };
    let chain = std::iter::successors(projection(&filter.input), |above| projection(&above.input));
    let uses = |expr: &Expr| expr.column_refs_counts().values().sum::<usize>();
    let mut multiplying = chain.filter(|step| step.expr.iter().any(|expr| uses(expr) > 1));
    if multiplying.nth(MAX_MULTIPLYING).is_some() {
        return Ok(Transformed::no(plan));
    }
    stock.rewrite(plan, config)
}
