//! Two window functions that become equal once they are simplified. DataFusion takes them for a
//! common subexpression, and moves that into a projection, which cannot compute it.
//!
//! ```text
//! SELECT sum(x) OVER () AS a, sum(CASE WHEN true THEN x END) OVER () AS b FROM (VALUES (1)) AS t(x)
//! DataFusion: error: does not support logical expression
//! Tarn: 1, 1
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Window};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::equal_instants::has_instant_in_two_zones;
use crate::columns::columns_of;

/// Runs DataFusion's rule for common subexpressions, after computing equal windows only once.
/// It is left out where it would take different expressions for equal.
pub fn merge_equal_windows(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if has_instant_in_two_zones(&plan)? {
        return Ok(Transformed::no(plan));
    }
    plan.transform_up_with_subqueries(without_repeats)?
        .transform_data(|plan| stock.rewrite(plan, config))
}

/// Replaces each call of a window node that is computed already with a copy of that column.
fn without_repeats(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let mut computed = Vec::new();
    let mut below = &*window.input;
    while let LogicalPlan::Window(lower) = below {
        computed.extend(calls_and_columns(lower));
        below = &lower.input;
    }

    let mut kept = Vec::new();
    let mut columns = columns_of(&window.input);
    for (written, (call, column)) in window.window_expr.iter().zip(calls_and_columns(window)) {
        match computed.iter().find(|(other, _)| *other == call) {
            Some((_, equal)) => columns.push(equal.clone().alias(column.schema_name().to_string())),
            None => {
                kept.push(written.clone());
                columns.push(column.clone());
                computed.push((call, column));
            }
        }
    }
    if kept.len() == window.window_expr.len() {
        return Ok(Transformed::no(plan));
    }

    let mut rows = Arc::clone(&window.input);
    if !kept.is_empty() {
        rows = Arc::new(LogicalPlan::Window(Window::try_new(kept, rows)?));
    }
    let projection = Projection::try_new(columns, rows)?;
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}

/// Each call of `window` without its aliases, and the column that holds its result.
fn calls_and_columns(window: &Window) -> impl Iterator<Item = (Expr, Expr)> {
    let calls = window.window_expr.iter();
    let columns = window.schema.iter().map(Expr::from);
    calls
        .map(|call| call.clone().unalias_nested().data)
        .zip(columns.skip(window.input.schema().fields().len()))
}
