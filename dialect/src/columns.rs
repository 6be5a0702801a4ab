//! The columns of a plan, as expressions.

use datafusion::logical_expr::{Expr, LogicalPlan};

/// Every column of `plan`.
pub fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(Expr::from).collect()
}
