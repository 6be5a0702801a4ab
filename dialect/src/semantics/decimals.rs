//! A number with a point is exact where it meets a decimal.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// The most decimal places that a literal may give a result. That leaves 20 of the result's 38
/// digits for the whole part.
const MAX_PLACES: usize = 18;

/// Reads a float literal as a decimal when the other operand is one, so that `price + 0.1` is
/// exact.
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
            ) => {
                // The places of a product are those of both factors together.
                let taken = if is_product {
                    usize::from(scale.unsigned_abs())
                } else {
                    0
                };
                as_decimal(*x, MAX_PLACES.saturating_sub(taken))
            }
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
    let places = fraction.len();
    let digits = whole.trim_start_matches('-').len() + places;
    if digits > 38 || places > most_places {
        return None;
    }
    let value = format!("{whole}{fraction}").parse().ok()?;
    Some(lit(ScalarValue::Decimal128(
        Some(value),
        digits as u8,
        places as i8,
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_keeps_its_shortest_digits_within_the_limit_on_places() {
        let expected = lit(ScalarValue::Decimal128(Some(-1225), 4, 2));
        assert_eq!(as_decimal(-12.25, 2), Some(expected));
        assert_eq!(as_decimal(-12.25, 1), None);
        assert_eq!(as_decimal(1e40, 2), None);
    }
}
