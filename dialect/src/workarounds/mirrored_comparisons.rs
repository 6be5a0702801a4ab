//! Two comparisons of a column, one of which has its constant on the left.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

/// The rule merges the comparisons of a column as if each had its constant on the right. It would
/// take `x = 3 AND 3 = x` for false.
pub fn constants_last(predicate: &mut Expr) {
    match predicate {
        Expr::Alias(alias) => constants_last(&mut alias.expr),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::And,
            right,
        }) => {
            constants_last(left);
            constants_last(right);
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
