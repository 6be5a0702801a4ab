//! A constant that a window function needs, and that is also a key of the `GROUP BY`. DataFusion reads
//! it from the key's column, and then misses the constant.
//!
//! ```text
//! SELECT 1 AS one, lag(x, 1) OVER (ORDER BY x) FROM (VALUES (7), (8)) AS t(x) GROUP BY one, x
//! DataFusion: error: Literal
//! Tarn: 1, NULL; 1, 7
//! ```

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::rewrite::map_columns;

/// Puts the constants back into the arguments that must be constant.
pub fn restore_window_constants(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let constants = constant_keys(&window.input)?;
    if constants.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let restore = |part: Expr| {
        let found = constants
            .iter()
            .find(|(column, _)| part.try_as_col() == Some(column));
        Ok(found.map_or(Transformed::no(part), |(_, key)| {
            Transformed::yes(key.clone())
        }))
    };
    map_columns(plan, &mut |expr| {
        expr.transform_down(|mut part| {
            let Expr::WindowFunction(call) = &mut part else {
                return Ok(Transformed::no(part));
            };
            // Only `ntile` has no value as its first argument.
            let values = usize::from(call.fun.name() != "ntile");
            for argument in call.params.args.iter_mut().skip(values) {
                *argument = std::mem::take(argument).transform_up(restore)?.data;
            }
            Ok(Transformed::yes(part))
        })
    })
}

/// The constant keys of the `GROUP BY` whose rows a window reads, with their columns.
fn constant_keys(input: &LogicalPlan) -> Result<Vec<(Column, Expr)>> {
    match input {
        LogicalPlan::Window(window) => constant_keys(&window.input),
        LogicalPlan::Filter(having) => constant_keys(&having.input),
        LogicalPlan::Aggregate(groups) => {
            let keys = grouping_set_to_exprlist(&groups.group_expr)?
                .into_iter()
                .cloned();
            let mut keys = Vec::from_iter(groups.schema.columns().into_iter().zip(keys));
            keys.retain(|(_, key)| is_literal(key));
            Ok(keys)
        }
        _ => Ok(Vec::new()),
    }
}

fn is_literal(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(..) => true,
        Expr::Cast(cast) => is_literal(&cast.expr),
        Expr::Negative(inner) => is_literal(inner),
        _ => false,
    }
}
