//! Joins on `IS NOT DISTINCT FROM`. A join has one rule for NULLs in all of its keys, and
//! DataFusion moves keys between joins without regard to it.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (1, CAST(NULL AS INT))) AS a(x, y)
//! JOIN (VALUES (1, CAST(NULL AS INT))) AS b(x, y) ON a.x IS NOT DISTINCT FROM b.x WHERE a.y = b.y
//! DataFusion: 1
//! Tarn: 0
//! ```
//!
//! So such a condition becomes a key only after the optimizer has finished.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{OptimizerConfig, OptimizerContext, OptimizerRule};

fn nulls_match(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull)
}

/// Runs DataFusion's rule that finds the keys of a join, and lets it find only those of `=`.
pub fn extract_equal_keys(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Join(_)) || nulls_match(&plan) {
        return Ok(Transformed::no(plan));
    }
    let rewritten = stock.rewrite(plan.clone(), config)?;
    Ok(if nulls_match(&rewritten.data) {
        Transformed::no(plan)
    } else {
        rewritten
    })
}

/// Finds the keys of a join that has none yet.
pub fn extract_null_safe_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Join(join) if join.on.is_empty() && !nulls_match(&plan) => {
            ExtractEquijoinPredicate::new().rewrite(plan, &OptimizerContext::new())
        }
        _ => Ok(Transformed::no(plan)),
    }
}
