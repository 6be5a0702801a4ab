//! Plans lone expressions, which name no table.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, Spanned};
use tarn_common::{Error, Position, Result};

use super::constant::constant;
use super::context::PlannerProvider;
use super::fold;
use crate::syntax::{each_expr_in_scope, function_name};

/// Plans an expression over the columns of a [`folded`](super::folded) plan. It may not hold a
/// subquery.
pub fn plan_expr(state: &SessionState, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
    fold::expr(&mut expr, state)?;
    Ok(PlannerProvider::new(state, None).planner().sql_to_expr(
        expr,
        schema,
        &mut PlannerContext::new(),
    )?)
}

/// The value of an expression that refers to no column.
pub fn plan_constant(state: &SessionState, expr: ast::Expr) -> Result<ScalarValue> {
    let position = Position::of(expr.span());
    plan_expr(state, expr, &DFSchema::empty())
        .and_then(|expr| constant(state, expr))
        .map_err(|error| error.at(position))
}

/// Refuses an aggregate or an `unnest` in `value`, which is computed for a single row. A subquery may
/// have one.
pub fn refuse_aggregates(state: &SessionState, value: &mut ast::Expr) -> Result<()> {
    let mut refusal = None;
    each_expr_in_scope(value, &mut |part| {
        if let ast::Expr::Function(call) = part
            && call.over.is_none()
            && let name = function_name(call)
            && (name == "unnest" || state.aggregate_functions().contains_key(&name))
        {
            let what = if name == "unnest" {
                "a call of unnest"
            } else {
                "an aggregate"
            };
            let error = Error::new(format!("the value of a column cannot be {what}"));
            let error = error.with_help(["compute it in a subquery"]);
            refusal = Some(error.at(Position::of(call.name.span())));
        }
    });
    refusal.map_or(Ok(()), Err)
}
