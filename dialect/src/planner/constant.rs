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

use crate::operations::settled;
use crate::semantics::declared_casts;
use crate::workarounds::similar_to;

pub fn constant(state: &SessionState, expr: Expr) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value);
    }
    let context = SimplifyContext::builder()
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let (simplifier, schema) = (ExprSimplifier::new(context.build()), DFSchema::empty());
    let expr = declared_casts(expr, &schema)?
        .transform_up(similar_to)?
        .data;
    let expr = simplifier
        .coerce(expr, &schema)?
        .transform_up(|expr| settled(expr, &schema))?
        .data;
    match simplifier.simplify(expr)? {
        Expr::Literal(value, _) => Ok(value),
        other => {
            // The simplifier keeps an expression that fails, and drops its error.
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
