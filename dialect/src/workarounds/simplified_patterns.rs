//! Regular expressions that DataFusion simplifies wrongly.
//!
//! It makes `IS NOT NULL` of the pattern `.*`:
//!
//! ```text
//! SELECT regexp_like(s, '.*'), s ~ '.*' FROM (VALUES ('a'), (NULL)) AS t(s) ORDER BY s
//! DataFusion: true, true; false, false
//! Tarn: true, true; NULL, NULL
//! ```
//!
//! And it copies a backslash into a `LIKE`, where that is an escape:
//!
//! ```text
//! SELECT s ~ 'a\\b' FROM (VALUES ('ab')) AS t(s)
//! DataFusion: true
//! Tarn: false
//! ```

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit};

/// An empty group. It changes no match, and DataFusion simplifies no pattern that starts with it.
const GROUP: &str = "()";

/// The flag for Unicode, which is on anyway. DataFusion fails on a row whose flags are empty.
pub(super) const NEUTRAL_FLAG: &str = "u";

/// Keeps a pattern that is, or may turn out to be, one of those from being simplified.
pub fn keep_pattern(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let (pattern, flags) = match &mut expr {
        Expr::BinaryExpr(BinaryExpr {
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch,
            right,
            ..
        }) => (&mut **right, None),
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => match &mut call.args[..] {
            [_, pattern, flags @ ..] => (pattern, flags.first_mut()),
            _ => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    let mut changed = is_at_risk(pattern) && prepend(GROUP, pattern, schema)?;
    if let Some(flags) = flags.filter(|flags| may_be_empty(flags)) {
        changed |= prepend(NEUTRAL_FLAG, flags, schema)?;
    }
    Ok(Transformed::new_transformed(expr, changed))
}

fn may_be_empty(flags: &Expr) -> bool {
    match flags {
        Expr::Cast(cast) => may_be_empty(&cast.expr),
        Expr::Literal(value, _) => value.try_as_str() == Some(Some("")),
        _ => true,
    }
}

fn is_at_risk(pattern: &Expr) -> bool {
    match pattern {
        Expr::Cast(cast) => is_at_risk(&cast.expr),
        Expr::Literal(value, _) => {
            let text = value.try_as_str().flatten();
            text.is_some_and(|text| text == ".*" || text.contains('\\'))
        }
        other => !other.any_column_refs(),
    }
}

/// Puts `prefix` before `text`, unless an earlier analysis has. Returns whether it did.
fn prepend(prefix: &str, text: &mut Expr, schema: &DFSchema) -> Result<bool> {
    let data_type = text.get_type(schema)?;
    let is_text = data_type.is_string();
    let prefix = cast(lit(prefix), data_type);
    if !is_text || matches!(text, Expr::BinaryExpr(joined) if *joined.left == prefix) {
        return Ok(false);
    }
    *text = binary_expr(prefix, Operator::StringConcat, std::mem::take(text));
    Ok(true)
}
