//! The rewrites of a single operation, which the analyzer and the planner both apply.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;

use crate::{semantics, workarounds};

/// Gives one operation, whose operands have been coerced, Tarn's meaning.
pub fn settled(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    workarounds::days_between(expr, schema)?
        .transform_data(|expr| semantics::checked(expr, schema))?
        .transform_data(|expr| workarounds::narrowed(expr, schema))?
        .transform_data(|expr| workarounds::in_whole_units(expr, schema))?
        .transform_data(|expr| semantics::by_length(expr, schema))?
        .transform_data(|expr| workarounds::one_zero(expr, schema))?
        .transform_data(workarounds::only_constants)
}
