//! The operators on bits take only integers. DataFusion would cut off a fraction.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use tarn_common::convert::decoded;
use tarn_common::{Error, type_name};

/// Refuses `^`, `&`, `|`, `<<` and `>>` on anything but integers.
#[derive(Debug)]
pub struct IntegerBits;

impl ExprPlanner for IntegerBits {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let help = match expr.op {
            BinaryOperator::BitwiseXor => Some("for a power, write power(x, y)"),
            BinaryOperator::BitwiseAnd
            | BinaryOperator::BitwiseOr
            | BinaryOperator::PGBitwiseXor
            | BinaryOperator::PGBitwiseShiftLeft
            | BinaryOperator::PGBitwiseShiftRight => None,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        for side in [&expr.left, &expr.right] {
            if let Ok(data_type) = side.get_type(schema)
                && !decoded(&data_type).is_integer()
                && !data_type.is_null()
            {
                let (operator, name) = (&expr.op, type_name(&data_type));
                let message =
                    format!("`{operator}` works on the bits of integers, not on a {name}");
                return Err(Error::new(message).with_help(help).into());
            }
        }
        Ok(PlannerResult::Original(expr))
    }
}
