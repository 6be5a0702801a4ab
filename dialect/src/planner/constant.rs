//! Evaluates a planned expression that refers to no column.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use tarn_common::{Error, Result};

use crate::operations::rewrite_operation;
use crate::semantics::declared_casts;
use crate::workarounds::similar_to_as_regex;

/// The value of `expr`, or an error if it fails or is not a constant.
pub fn constant(state: &SessionState, expr: Expr) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value);
    }
    let context = SimplifyContext::builder()
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    let schema = DFSchema::empty();

    // No analyzer sees this expression, so apply Tarn's rewrites here, around the coercion.
    let expr = declared_casts(expr, &schema)?
        .transform_up(similar_to_as_regex)?
        .data;
    let expr = simplifier
        .coerce(expr, &schema)?
        .transform_up(|expr| rewrite_operation(expr, &schema))?
        .data;

    match simplifier.simplify(expr)? {
        Expr::Literal(value, _) => Ok(value),
        other => {
            // The simplifier keeps an expression that fails, and drops its error. Evaluating it
            // again brings the error out.
            if let Ok(physical) = state.create_physical_expr(other.clone(), &schema) {
                physical.evaluate(&RecordBatch::try_new_with_options(
                    Arc::clone(schema.inner()),
                    Vec::new(),
                    &RecordBatchOptions::new().with_row_count(Some(1)),
                )?)?;
            }
            Err(Error::new(format!(
                "expected a constant, found {}",
                other.human_display()
            )))
        }
    }
}
