//! An array literal that refers to an outer query.
//!
//! ```text
//! SELECT x FROM (VALUES (1), (2)) AS t(x)
//! WHERE EXISTS (SELECT 1 FROM (VALUES (1)) AS u(y) WHERE array_has([x], y))
//! DataFusion: error: No field named x
//! Tarn: 1
//! ```

use datafusion::sql::sqlparser::ast::Expr;

use crate::syntax::call;

/// Rewrites `[a, b]` as `make_array(a, b)`, because DataFusion does not see the columns of an outer
/// query inside the brackets. An array of nothing but literals and arrays is left alone.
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
