//! The rewrites of a single operation, which the analyzer and the planner both apply.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;

use crate::{semantics, workarounds};

/// Applies Tarn's semantics and workarounds to one operation, whose operands have been coerced. It
/// does not descend into the operands.
pub fn rewrite_operation(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    workarounds::subtract_dates_as_days(expr, schema)?
        .transform_data(|expr| workarounds::add_by_clock(expr, schema))?
        .transform_data(|expr| semantics::check_overflow(expr, schema))?
        .transform_data(|expr| workarounds::replace_arrow_cast(expr, schema))?
        .transform_data(|expr| workarounds::replace_narrowing_cast(expr, schema))?
        .transform_data(|expr| workarounds::round_timestamp_bounds(expr, schema))?
        .transform_data(workarounds::repair_call)?
        .transform_data(|expr| semantics::compare_by_length(expr, schema))?
        .transform_data(|expr| workarounds::canonical_operands(expr, schema))?
        .transform_data(|expr| workarounds::replace_bit_operator(expr, schema))?
        .transform_data(|expr| workarounds::repair_aggregate(expr, schema))?
        .transform_data(workarounds::check_frame)?
        .transform_data(|expr| workarounds::keep_pattern(expr, schema))?
        .transform_data(workarounds::guard_in_lists)
}
