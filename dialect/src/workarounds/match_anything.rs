//! The pattern `.*` on a NULL, which DataFusion simplifies to `IS NOT NULL`.
//!
//! ```text
//! SELECT regexp_like(s, '.*'), s ~ '.*' FROM (VALUES ('a'), (NULL)) AS t(s) ORDER BY s
//! DataFusion: true, true; false, false
//! Tarn: true, true; NULL, NULL
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, when};

/// Keeps NULLs from a match whose pattern is `.*`, or is a constant that may turn out to be.
pub fn keep_null_from_match(expr: Expr) -> Result<Transformed<Expr>> {
    let (text, pattern) = match &expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::RegexMatch | Operator::RegexIMatch,
            right,
        }) => (&**left, &**right),
        Expr::ScalarFunction(call)
            if let ("regexp_like", [text, pattern, ..]) = (call.name(), &call.args[..]) =>
        {
            (text, pattern)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    if !may_match_anything(pattern) {
        return Ok(Transformed::no(expr));
    }
    when(text.clone().is_not_null(), expr)
        .end()
        .map(Transformed::yes)
}

fn may_match_anything(pattern: &Expr) -> bool {
    match pattern {
        Expr::Cast(cast) => may_match_anything(&cast.expr),
        Expr::Literal(value, _) => value.try_as_str() == Some(Some(".*")),
        other => !other.any_column_refs(),
    }
}
