//! `||` of a number and dictionary-encoded text, which is what a partition column holds.
//!
//! ```text
//! SELECT arrow_cast(s, 'Dictionary(UInt16, Utf8)') || 1 FROM (VALUES ('a')) AS t(s)
//! DataFusion: error: Cannot infer common string type
//! Tarn: a1
//! ```

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// Decodes the operands of `||`.
#[derive(Debug)]
pub struct DictionaryText;

impl ExprPlanner for DictionaryText {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if expr.op == BinaryOperator::StringConcat {
            for side in [&mut expr.left, &mut expr.right] {
                if let Ok(DataType::Dictionary(_, values)) = side.get_type(schema) {
                    *side = cast(std::mem::take(side), *values);
                }
            }
        }
        Ok(PlannerResult::Original(expr))
    }
}
