//! Comparisons of rows, and with `ANY` of an array, in which DataFusion loses NULLs.
//!
//! ```text
//! SELECT (1, x) = (1, x), (1, x) NOT IN ((1, 2)), 5 < ANY([1, x])
//! FROM (VALUES (CAST(NULL AS BIGINT))) AS t(x)
//! DataFusion: true, true, false
//! Tarn: NULL, NULL, NULL
//! ```

use datafusion::sql::sqlparser::ast::BinaryOperator::{
    self, And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or,
};
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator};

use crate::syntax::balanced;

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }))
}

fn not(expr: Expr) -> Expr {
    Expr::UnaryOp {
        op: UnaryOperator::Not,
        expr: Box::new(Expr::Nested(Box::new(expr))),
    }
}

/// Rewrites a comparison of rows such as `(a, b) < (c, d)` in terms of their members.
pub fn compare_by_members(expr: &mut Expr) {
    let expanded = match &*expr {
        Expr::BinaryOp { left, op, right } => of_rows(left, op, right),
        Expr::InList {
            expr,
            list,
            negated,
        } if matches!(**expr, Expr::Tuple(_)) => {
            let tests = list.iter().map(|row| of_rows(expr, &Eq, row));
            let found = tests
                .collect::<Option<Vec<_>>>()
                .and_then(|tests| balanced(tests, &Or));
            found.map(|found| if *negated { not(found) } else { found })
        }
        _ => None,
    };
    if let Some(expanded) = expanded {
        *expr = expanded;
    }
}

/// The comparison of two rows of one length. `None` for anything else.
fn of_rows(left: &Expr, op: &BinaryOperator, right: &Expr) -> Option<Expr> {
    let (Expr::Tuple(left), Expr::Tuple(right)) = (left, right) else {
        return None;
    };
    if left.len() != right.len() || !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
        return None;
    }
    let compare = |(a, b): (&Expr, &Expr), op: &BinaryOperator| {
        of_rows(a, op, b).unwrap_or_else(|| binary(a.clone(), op.clone(), b.clone()))
    };

    // Build it from the last pair, which decides only if all before it are equal.
    let mut pairs = left.iter().zip(right).rev();
    let last = compare(pairs.next()?, op);
    Some(pairs.fold(last, |rest, pair| match op {
        Eq => binary(compare(pair, op), And, rest),
        NotEq => binary(compare(pair, op), Or, rest),
        _ => {
            let strict = if matches!(op, Lt | LtEq) { Lt } else { Gt };
            binary(
                compare(pair, &strict),
                Or,
                binary(compare(pair, &Eq), And, rest),
            )
        }
    }))
}

/// Rewrites `x < ANY (array)` as `NOT (x >= ALL (array))`, which DataFusion computes rightly.
pub fn negate_any(expr: &mut Expr) {
    let Expr::AnyOp {
        left,
        compare_op,
        right,
        ..
    } = &*expr
    else {
        return;
    };
    let compare_op = match compare_op {
        _ if matches!(**right, Expr::Subquery(_)) => return,
        Eq => NotEq,
        NotEq => Eq,
        Lt => GtEq,
        LtEq => Gt,
        Gt => LtEq,
        GtEq => Lt,
        _ => return,
    };
    *expr = not(Expr::AllOp {
        left: left.clone(),
        compare_op,
        right: right.clone(),
    });
}
