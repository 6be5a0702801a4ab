//! A number with a point is exact where it meets a decimal.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::Result;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::lit;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::planner::PlannerResult;
use datafusion::logical_expr::planner::RawBinaryExpr;
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// The most places that a literal may give a result, which leaves 20 of its 38 digits for the whole
/// part.
const MAX_PLACES: usize = 18;

/// `price + 0.1` is a decimal, and exact.
#[derive(Debug)]
pub struct DecimalLiterals;

impl ExprPlanner for DecimalLiterals {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Minus, Modulo, Multiply, Plus};
        let is_product = expr.op == Multiply;
        let exact = |literal: &Expr, other: &Expr| match (literal, other.get_type(schema)) {
            (
                Expr::Literal(ScalarValue::Float64(Some(x)), _),
                Ok(DataType::Decimal128(_, scale)),
            ) => as_decimal(
                *x,
                MAX_PLACES.saturating_sub(if is_product {
                    scale.unsigned_abs().into()
                } else {
                    0
                }),
            ),
            _ => None,
        };
        if matches!(expr.op, Plus | Minus | Multiply | Modulo) {
            expr.left = exact(&expr.left, &expr.right).unwrap_or(expr.left);
            expr.right = exact(&expr.right, &expr.left).unwrap_or(expr.right);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// The shortest decimal that reads as `x`, unless it has more than `most_places`.
fn as_decimal(x: f64, most_places: usize) -> Option<Expr> {
    let text = x.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (digits, places) = (
        whole.trim_start_matches('-').len() + fraction.len(),
        fraction.len(),
    );
    let value = format!("{whole}{fraction}")
        .parse()
        .ok()
        .filter(|_| digits <= 38 && places <= most_places)?;
    Some(lit(ScalarValue::Decimal128(
        Some(value),
        digits as u8,
        places as i8,
    )))
}
