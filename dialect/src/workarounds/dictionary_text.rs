//! `||` of a number and dictionary-encoded text, which is what a partition column holds.
//!
//! ```text
//! SELECT arrow_cast(s, 'Dictionary(UInt16, Utf8)') || 1 FROM (VALUES ('a')) AS t(s)
//! DataFusion: error: Cannot infer common string type
//! Tarn: a1
//! ```
//!
//! Arrow also panics on `LIKE` with a column of patterns, if a dictionary has no values.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use tarn_common::convert::decoded;

/// Casts a number that is joined to text.
#[derive(Debug)]
pub struct DictionaryText;

impl ExprPlanner for DictionaryText {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_text = |side: &Expr| {
            side.get_type(schema)
                .is_ok_and(|of| decoded(&of).is_string())
        };
        if expr.op == BinaryOperator::StringConcat && (is_text(&expr.left) || is_text(&expr.right))
        {
            for side in [&mut expr.left, &mut expr.right] {
                if side.get_type(schema).is_ok_and(|of| of.is_numeric()) {
                    *side = cast(std::mem::take(side), DataType::Utf8);
                }
            }
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// Decodes the operands of a `LIKE` whose pattern is not a constant.
pub fn decode_like_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut changed = false;
    if let Expr::Like(like) = &mut expr
        && like.pattern.any_column_refs()
    {
        for operand in [&mut *like.expr, &mut *like.pattern] {
            if let Ok(DataType::Dictionary(_, values)) = operand.get_type(schema) {
                *operand = cast(std::mem::take(operand), *values);
                changed = true;
            }
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}
