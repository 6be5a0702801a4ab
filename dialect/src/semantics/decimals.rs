//! A number with a point is exact where it meets a decimal.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Value};
use tarn_common::convert::decoded;

use crate::decimal::as_decimal;
use crate::helper::Helper;
use crate::operands::compared_operands;
use crate::syntax::{first_of, long_number};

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
        let exact = |literal: &Expr, other: &Expr| {
            let digits = match literal {
                Expr::Literal(ScalarValue::Float64(Some(x)), _) => x.to_string(),
                other => written_digits(other)?.into(),
            };
            let Ok(DataType::Decimal128(_, scale)) = other.get_type(schema) else {
                return None;
            };
            // The places of a product are those of both factors together.
            let scale = usize::from(scale.unsigned_abs());
            let most_places = if is_product {
                MAX_PLACES.saturating_sub(scale)
            } else {
                MAX_PLACES.max(scale)
            };
            as_decimal(&digits, most_places)
        };
        if matches!(expr.op, Plus | Minus | Multiply | Modulo) {
            expr.left = exact(&expr.left, &expr.right).unwrap_or(expr.left);
            expr.right = exact(&expr.right, &expr.left).unwrap_or(expr.right);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// Keeps the digits of each long number among the operands of `expr`, which DataFusion reads as a
/// float. It becomes `#first(number, 'digits')`.
pub fn keep_long_operands(expr: &mut ast::Expr) {
    match expr {
        ast::Expr::BinaryOp { left, right, .. }
        | ast::Expr::IsDistinctFrom(left, right)
        | ast::Expr::IsNotDistinctFrom(left, right) => {
            keep_digits(left);
            keep_digits(right);
        }
        ast::Expr::Between {
            expr, low, high, ..
        } => {
            [expr, low, high]
                .into_iter()
                .for_each(|operand| keep_digits(operand));
        }
        ast::Expr::InList { expr, list, .. } => {
            keep_digits(expr);
            list.iter_mut().for_each(keep_digits);
        }
        ast::Expr::Case {
            operand: Some(_),
            conditions,
            ..
        } => {
            conditions
                .iter_mut()
                .for_each(|case| keep_digits(&mut case.condition));
        }
        _ => {}
    }
}

fn keep_digits(operand: &mut ast::Expr) {
    match operand {
        ast::Expr::Nested(inner) => keep_digits(inner),
        ast::Expr::Tuple(members) => members.iter_mut().for_each(keep_digits),
        _ if long_number(operand).is_some_and(|digits| digits.parse::<i64>().is_err()) => {
            let digits = ast::Expr::value(Value::SingleQuotedString(operand.to_string()));
            *operand = first_of(operand.clone(), digits);
        }
        _ => {}
    }
}

/// The digits that [`keep_long_operands`] has kept with a float.
fn written_digits(expr: &Expr) -> Option<&str> {
    if let Expr::ScalarFunction(call) = expr
        && call.func.inner().downcast_ref() == Some(&Helper::First)
        && let [
            Expr::Literal(ScalarValue::Float64(_), _),
            Expr::Literal(digits, _),
        ] = &call.args[..]
    {
        return digits.try_as_str().flatten();
    }
    None
}

/// Reads each long number as a decimal where it is compared with decimals or integers. The operands
/// have not been coerced.
pub fn compare_exactly(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (long, others): (Vec<_>, Vec<_>) = compared_operands(&mut expr)
        .into_iter()
        .partition(|operand| written_digits(operand).is_some());
    if long.is_empty() {
        return Ok(Transformed::no(expr));
    }

    let mut most_places = others.is_empty().then_some(MAX_PLACES);
    for other in others {
        match decoded(&other.get_type(schema)?) {
            DataType::Decimal128(_, scale) => {
                most_places = most_places.max(Some(MAX_PLACES.max(scale.unsigned_abs().into())));
            }
            integer if integer.is_integer() => most_places = most_places.max(Some(MAX_PLACES)),
            DataType::Null => {}
            _ if matches!(other, Expr::Literal(..)) => {}
            _ => return Ok(Transformed::no(expr)),
        }
    }
    for operand in long {
        let exact = written_digits(operand).zip(most_places);
        if let Some(decimal) = exact.and_then(|(digits, places)| as_decimal(digits, places)) {
            *operand = decimal;
        }
    }
    Ok(Transformed::yes(expr))
}
