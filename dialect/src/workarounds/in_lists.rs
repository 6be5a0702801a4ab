//! `IN` lists that DataFusion would simplify wrongly.
//!
//! DataFusion intersects and subtracts two lists as if items that are written differently could not
//! be equal:
//!
//! ```text
//! SELECT x FROM (VALUES (1, 1)) AS t(x, y) WHERE x IN (1, 2, 3, 4) AND x IN (y, 5, 6, 7)
//! DataFusion: (no rows)
//! Tarn: 1
//! ```
//!
//! When nothing is left of the two lists, it answers with a constant, even for a NULL:
//!
//! ```text
//! SELECT x IN (1, 2, 3, 4) AND x IN (5, 6, 7, 8) FROM (VALUES (1), (NULL)) AS t(x) ORDER BY x
//! DataFusion: false; false
//! Tarn: false; NULL
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Operator, binary_expr, when};

/// Rewrites `IN` lists into forms that DataFusion cannot merge wrongly.
///
/// Columns, subqueries and NULLs are taken out of a list and compared one by one, so that `x IN (1,
/// 2, y)` becomes `x = y OR x IN (1, 2)`.
pub fn guard_in_lists(expr: Expr) -> Result<Transformed<Expr>> {
    let mut in_list = match expr {
        Expr::InList(in_list)
            if in_list.list.iter().any(is_null_or_variable) && !in_list.expr.is_volatile() =>
        {
            in_list
        }
        // Of two lists on the same value, the second is wrapped in a CASE, so they are not merged.
        Expr::BinaryExpr(ref binary)
            if let (Expr::InList(one), Expr::InList(other)) = (&*binary.left, &*binary.right)
                && one.expr == other.expr
                && matches!(binary.op, Operator::And | Operator::Or) =>
        {
            let guarded = when(other.expr.clone().is_not_null(), (*binary.right).clone()).end()?;
            return Ok(Transformed::yes(binary_expr(
                (*binary.left).clone(),
                binary.op,
                guarded,
            )));
        }
        other => return Ok(Transformed::no(other)),
    };

    // Make one term for each item that leaves the list, and one for the rest of the list.
    let value = (*in_list.expr).clone();
    let negated = std::mem::take(&mut in_list.negated);
    let mut terms: Vec<_> = in_list
        .list
        .extract_if(.., |item| is_null_or_variable(item))
        .map(|item| value.clone().eq(item))
        .collect();
    if !in_list.list.is_empty() {
        terms.push(Expr::InList(in_list));
    }

    // Join the terms with OR in pairs, so that a long list does not make a deep expression.
    while terms.len() > 1 {
        terms = terms
            .chunks(2)
            .filter_map(|pair| pair.iter().cloned().reduce(Expr::or))
            .collect();
    }
    let found = terms.swap_remove(0);
    Ok(Transformed::yes(if negated { !found } else { found }))
}

/// Whether a list item is a NULL, or has a value that is not known at planning time.
fn is_null_or_variable(item: &Expr) -> bool {
    match item {
        Expr::Literal(value, _) => value.is_null(),
        Expr::Cast(cast) => is_null_or_variable(&cast.expr),
        other => {
            other.any_column_refs()
                || other.contains_outer()
                || matches!(other, Expr::ScalarSubquery(_))
        }
    }
}
