//! A date plus hours is a timestamp. In DataFusion it stays a date, and the hours are lost.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// A date plus an interval is a timestamp, unless the interval is written as whole days or months.
#[derive(Debug)]
pub struct KeepHours;

impl ExprPlanner for KeepHours {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_date = |side: &Expr| {
            matches!(
                side.get_type(schema),
                Ok(DataType::Date32 | DataType::Date64)
            )
        };
        let has_hours = |side: &Expr| match side {
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => {
                interval.nanoseconds != 0
            }
            _ => matches!(
                side.get_type(schema),
                Ok(DataType::Interval(_) | DataType::Duration(_))
            ),
        };
        let date = match expr.op {
            BinaryOperator::Plus | BinaryOperator::Minus
                if has_hours(&expr.right) && is_date(&expr.left) =>
            {
                &mut expr.left
            }
            BinaryOperator::Plus if is_date(&expr.right) && has_hours(&expr.left) => {
                &mut expr.right
            }
            _ => return Ok(PlannerResult::Original(expr)),
        };
        *date = cast(
            date.clone(),
            DataType::Timestamp(TimeUnit::Microsecond, None),
        );
        Ok(PlannerResult::Original(expr))
    }
}
