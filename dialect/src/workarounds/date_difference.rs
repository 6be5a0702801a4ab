//! The difference of two dates, in a filter.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};

/// Subtracts dates as numbers of days. In a filter, DataFusion takes their difference for a
/// duration, and fails.
pub fn days_between(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_date = |side: &Expr| matches!(side.get_type(schema), Ok(DataType::Date32));
    let days = |date: Expr| cast(cast(date, DataType::Int32), DataType::Int64);
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Minus,
            right,
        }) if is_date(&left) && is_date(&right) => Transformed::yes(days(*left) - days(*right)),
        other => Transformed::no(other),
    })
}
