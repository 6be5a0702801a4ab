//! Two comparisons of a column, one of which has its constant on the left.
//!
//! ```text
//! SELECT x FROM (VALUES (3)) AS t(x) WHERE x = 3 AND 1 + 2 = x
//! DataFusion: (no rows)
//! Tarn: 3
//! ```
//!
//! DataFusion's filter pushdown merges the comparisons of a column as if each had its constant on
//! the right, so it takes `x = 3 AND 3 = x` for a contradiction. An earlier rule turns a plain `3 =
//! x` around, but misses a constant that it has yet to compute, and the `ON` of a join.
//!
//! Upstream: <https://github.com/apache/datafusion/pull/24763>

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

/// Rewrites each `literal operator column` among the conjuncts of `predicate` with the column on
/// the left.
pub fn move_constants_right(predicate: &mut Expr) {
    match predicate {
        Expr::Alias(alias) => move_constants_right(&mut alias.expr),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::And,
            right,
        }) => {
            move_constants_right(left);
            move_constants_right(right);
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            if let (Expr::Literal(..), Expr::Column(_), Some(mirrored)) =
                (&**left, &**right, op.swap())
            {
                std::mem::swap(left, right);
                *op = mirrored;
            }
        }
        _ => {}
    }
}
