//! `||` of a number and dictionary-encoded text, which is what a partition column holds.
//!
//! ```text
//! SELECT arrow_cast(s, 'Dictionary(UInt16, Utf8)') || 1 FROM (VALUES ('a')) AS t(s)
//! DataFusion: error: Cannot infer common string type
//! Tarn: a1
//! ```
//!
//! Arrow also panics on `LIKE` with a column of patterns, if a dictionary has no values, and on an
//! array without NULLs whose dictionary has one.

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

/// Decodes the operands of a `LIKE` whose pattern is not a constant, and of the aggregates that
/// collect their values.
pub fn decode_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::Like(like) if like.pattern.any_column_refs() => {
            vec![&mut like.expr, &mut like.pattern]
        }
        Expr::AggregateFunction(call)
            if ["array_agg", "string_agg"].contains(&call.func.name()) =>
        {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            call.params.args.iter_mut().chain(order).collect()
        }
        _ => Vec::new(),
    };
    let mut changed = false;
    for operand in operands {
        if let Ok(DataType::Dictionary(_, values)) = operand.get_type(schema) {
            *operand = cast(std::mem::take(operand), *values);
            changed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}
