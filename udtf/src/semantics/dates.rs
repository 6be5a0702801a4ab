//! Operations in which DataFusion loses a date's or a timestamp's value without a word.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::core::coalesce;
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, cast,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::Error;
use crate::convert::decoded;

/// A date plus an interval is a timestamp, unless the interval is written as whole days or months.
#[derive(Debug)]
pub struct KeepHours;

impl ExprPlanner for KeepHours {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_date = |side: &Expr| matches!(side.get_type(schema), Ok(DataType::Date32 | DataType::Date64));
        let has_hours = |side: &Expr| match side {
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => interval.nanoseconds != 0,
            _ => matches!(side.get_type(schema), Ok(DataType::Interval(_))),
        };
        let date = match expr.op {
            BinaryOperator::Plus | BinaryOperator::Minus if has_hours(&expr.right) && is_date(&expr.left) => {
                &mut expr.left
            }
            BinaryOperator::Plus if is_date(&expr.right) && has_hours(&expr.left) => &mut expr.right,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        *date = cast(date.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
        Ok(PlannerResult::Original(expr))
    }
}

/// Subtracts dates as numbers of days. In a filter, DataFusion takes their difference for a duration, and fails.
pub fn days_between(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_date = |side: &Expr| matches!(side.get_type(schema), Ok(DataType::Date32));
    let days = |date: Expr| cast(cast(date, DataType::Int32), DataType::Int64);
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) if is_date(&left) && is_date(&right) => {
            Transformed::yes(days(*left) - days(*right))
        }
        other => Transformed::no(other),
    })
}

/// The functions that replace DataFusion's.
pub fn date_functions() -> [Arc<ScalarUDF>; 2] {
    [Arc::new(Coalesce(coalesce(), ["nvl".into(), "ifnull".into()]).into()), Arc::new(DateBin(date_bin()).into())]
}

/// Reads text beside a date or a timestamp as one. DataFusion's `nvl` would turn both into text.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Coalesce(Arc<ScalarUDF>, [String; 2]);

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        &self.1
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let time = types.iter().find(|own| own.is_temporal());
        let read = |own| time.filter(|_| decoded(own).is_string()).unwrap_or(own).clone();
        self.0.coerce_types(&types.iter().map(read).collect::<Vec<_>>())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}

/// Fails for a time that nanoseconds cannot hold, for which DataFusion's gives NULL.
#[derive(Debug, PartialEq, Eq, Hash)]
struct DateBin(Arc<ScalarUDF>);

impl ScalarUDFImpl for DateBin {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let nulls = |values: &ColumnarValue| values.to_array(rows).map(|values| values.logical_null_count());
        let before = call.args.iter().map(nulls).sum::<Result<usize>>()?;
        let bins = self.0.invoke_with_args(call)?;
        if nulls(&bins)? > before {
            return Err(Error::new("date_bin takes only times in the years 1678 to 2261").into());
        }
        Ok(bins)
    }
}
