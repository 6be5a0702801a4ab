//! Checks on what an expression depends on: other rows, or the time at which it runs.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};
use tarn_common::{Error, Result};

/// Refuses an expression that needs more than one row to be computed. `clause` says in the error
/// where the expression stands.
pub fn row_wise(expr: &Expr, clause: &str) -> Result<()> {
    let spans_rows = expr.exists(|expr| {
        Ok(matches!(
            expr,
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
        ))
    })?;
    if spans_rows {
        return Err(Error::new(format!(
            "{clause} cannot hold an aggregate, a window function or unnest"
        )));
    }
    Ok(())
}

/// A call in `expr` whose value depends on when it is made, such as `now()`.
pub fn changing_call(expr: &Expr) -> Option<Expr> {
    let mut found = None;
    // The closure never fails, and `found` has the answer.
    let _ = expr.exists(|part| {
        let changes = matches!(
            part,
            Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable
        );
        found = changes.then(|| part.clone());
        Ok(changes)
    });
    found
}
