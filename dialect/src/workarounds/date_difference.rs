//! The difference of two dates, in a filter.
//!
//! ```text
//! SELECT d FROM (SELECT DATE '2024-01-01' AS d UNION ALL SELECT DATE '2024-01-03' LIMIT 2)
//! WHERE DATE '2024-01-03' - d > 1
//! DataFusion: error: Only intervals with the same data type are comparable
//! Tarn: 2024-01-01
//! ```
//!
//! When DataFusion knows the range of a date column, as it does for a Parquet file, it estimates
//! how many rows a filter keeps. The estimate takes the difference of two dates for a duration,
//! though its type is an integer, and fails.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};

/// Rewrites the subtraction of two dates as a subtraction of their day numbers.
pub fn subtract_dates_as_days(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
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
