//! `^`, `<<` and `>>`.
//!
//! DataFusion cancels an operand of `^` that occurs twice, even if it is NULL:
//!
//! ```text
//! SELECT x ^ x FROM (VALUES (1), (NULL)) AS t(x) ORDER BY x
//! DataFusion: 0; 0
//! Tarn: 0; NULL
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24248>
//!
//! And it takes the length of a shift modulo the width of the type:
//!
//! ```text
//! SELECT 1 << 64, 256 >> 72
//! DataFusion: 1, 1
//! Tarn: 0, 0
//! ```

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};

use crate::helper::Helper;

/// Replaces one of these operators with a function. The operands have been coerced.
pub fn replace_bit_operator(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(binary) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let helper = match binary.op {
        Operator::BitwiseXor => Helper::Xor,
        Operator::BitwiseShiftLeft => Helper::ShiftLeft,
        Operator::BitwiseShiftRight => Helper::ShiftRight,
        _ => return Ok(Transformed::no(expr)),
    };
    if !expr
        .get_type(schema)
        .is_ok_and(|result| result.is_integer())
    {
        return Ok(Transformed::no(expr));
    }
    let operands = [(*binary.left).clone(), (*binary.right).clone()];
    Ok(Transformed::yes(helper.call(operands)))
}
