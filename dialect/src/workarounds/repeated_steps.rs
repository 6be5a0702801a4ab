//! A projection that has the same expressions as the one below it. DataFusion drops one of them,
//! even if the lower has changed the columns that the upper reads.
//!
//! ```text
//! SELECT x + 1 AS x FROM (SELECT x + 1 AS x FROM (SELECT value AS x FROM range(1)))
//! DataFusion: 1
//! Tarn: 2
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

const MARK: &str = "#step";

/// Runs DataFusion's rule that merges projections. Each that gives a column a new value is first made
/// unlike all others, by a numbered alias around that value.
pub fn keep_repeated_steps(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let marked = plan.transform_down_with_subqueries(|mut node| {
        if let LogicalPlan::Projection(upper) = &mut node
            && let LogicalPlan::Projection(lower) = &*upper.input
            && let Some(index) = redefined_column(lower)
            && let LogicalPlan::Projection(lower) = Arc::make_mut(&mut upper.input)
            && let Expr::Alias(column) = &mut lower.expr[index]
            && !matches!(&*column.expr, Expr::Alias(inner) if inner.name.starts_with(MARK))
        {
            let value = std::mem::take(&mut *column.expr);
            *column.expr = value.alias(config.alias_generator().next(MARK));
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })?;
    stock.rewrite(marked.data, config)
}

/// The first column of `projection` that has the name of an input column, and another value.
fn redefined_column(projection: &Projection) -> Option<usize> {
    projection.expr.iter().position(|expr| {
        let Expr::Alias(alias) = expr else {
            return false;
        };
        let is_same = alias
            .expr
            .try_as_col()
            .is_some_and(|value| value.name == alias.name && value.relation == alias.relation);
        !is_same
            && projection.input.schema().iter().any(|(qualifier, field)| {
                *field.name() == alias.name && qualifier == alias.relation.as_ref()
            })
    })
}
