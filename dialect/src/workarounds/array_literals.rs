//! An array literal that refers to an outer query.

use datafusion::sql::sqlparser::ast::Expr;

use crate::syntax::call;

/// Inside `[a, b]`, DataFusion does not see the columns of an outer query.
pub fn array_as_call(expr: &mut Expr) {
    if let Expr::Array(array) = expr
        && array
            .elem
            .iter()
            .any(|item| !matches!(item, Expr::Value(_) | Expr::Array(_)))
    {
        *expr = call("make_array", std::mem::take(&mut array.elem));
    }
}
