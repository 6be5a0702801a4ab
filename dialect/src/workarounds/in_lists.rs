//! `IN` lists that DataFusion would simplify wrongly.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::binary_expr;
use datafusion::logical_expr::when;

/// Takes columns and NULLs out of a list, and compares with each on its own. DataFusion intersects
/// and subtracts two lists as if items that are written differently could not be equal.
pub fn only_constants(expr: Expr) -> Result<Transformed<Expr>> {
    let mut test = match expr {
        Expr::InList(test) if test.list.iter().any(is_open) && !test.expr.is_volatile() => test,
        // Where nothing is left of two lists, it would also answer for a NULL.
        Expr::BinaryExpr(ref both)
            if let (Expr::InList(one), Expr::InList(other)) = (&*both.left, &*both.right)
                && one.expr == other.expr
                && matches!(both.op, Operator::And | Operator::Or) =>
        {
            let known = when(other.expr.clone().is_not_null(), (*both.right).clone()).end()?;
            return Ok(Transformed::yes(binary_expr(
                (*both.left).clone(),
                both.op,
                known,
            )));
        }
        other => return Ok(Transformed::no(other)),
    };
    let (value, negated) = ((*test.expr).clone(), std::mem::take(&mut test.negated));
    let mut terms: Vec<_> = test
        .list
        .extract_if(.., |item| is_open(item))
        .map(|item| value.clone().eq(item))
        .collect();
    terms.extend((!test.list.is_empty()).then_some(Expr::InList(test)));
    // In pairs, so that a long list does not make a deep expression.
    while terms.len() > 1 {
        terms = terms
            .chunks(2)
            .filter_map(|pair| pair.iter().cloned().reduce(Expr::or))
            .collect();
    }
    let found = terms.swap_remove(0);
    Ok(Transformed::yes(if negated { !found } else { found }))
}

fn is_open(item: &Expr) -> bool {
    match item {
        Expr::Literal(value, _) => value.is_null(),
        Expr::Cast(cast) => is_open(&cast.expr),
        other => {
            other.any_column_refs()
                || other.contains_outer()
                || matches!(other, Expr::ScalarSubquery(_))
        }
    }
}
