//! Long chains of `AND` or `OR`. The planner walks all that is below each operator, which for a
//! chain takes quadratic time.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};

/// A chain of up to this many operators stays as it is.
const SHORT: usize = 32;

/// Joins `terms` with `op` in halves, so that the expression is not deep. They keep their order.
pub(crate) fn balanced(mut terms: Vec<Expr>, op: &BinaryOperator) -> Option<Expr> {
    if terms.len() < 2 {
        return terms.pop();
    }
    let second = terms.split_off(terms.len() / 2);
    Some(Expr::BinaryOp {
        left: Box::new(balanced(terms, op)?),
        op: op.clone(),
        right: Box::new(balanced(second, op)?),
    })
}

/// Balances `expr` if it is a long chain.
pub(crate) fn balance_chain(expr: &mut Expr) {
    let chained = match expr {
        Expr::BinaryOp {
            op: op @ (BinaryOperator::And | BinaryOperator::Or),
            ..
        } => op.clone(),
        _ => return,
    };
    let mut links = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == chained => Some(&**left),
        _ => None,
    });
    if links.nth(SHORT).is_none() {
        return;
    }

    let mut terms = Vec::new();
    let mut rest = std::mem::replace(expr, Expr::value(Value::Null));
    let first = loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == chained => {
                terms.push(*right);
                rest = *left;
            }
            first => break first,
        }
    };
    terms.push(first);
    terms.reverse();
    if let Some(balanced) = balanced(terms, &chained) {
        *expr = balanced;
    }
}
