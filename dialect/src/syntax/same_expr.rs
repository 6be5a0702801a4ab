//! Whether two expressions are one, though they are written differently.

use datafusion::sql::sqlparser::ast::{CastKind, DataType, Expr, Ident};

use super::{each_expr_in_scope, function_name};

/// `expr` without parentheses and qualifiers, and with one spelling for each name, cast and type.
/// Subqueries stay as they are.
pub fn plain_form(expr: &Expr) -> Expr {
    let mut plain = expr.clone();
    let folded = |name: &Ident| Expr::Identifier(Ident::new(name.value.to_lowercase()));
    each_expr_in_scope(&mut plain, &mut |part| match part {
        Expr::Nested(inner) => *part = (**inner).clone(),
        Expr::Identifier(name) => *part = folded(name),
        Expr::CompoundIdentifier(parts) if let Some(last) = parts.last() => *part = folded(last),
        Expr::Function(call) => call.name = vec![Ident::new(function_name(call))].into(),
        Expr::Cast {
            kind, data_type, ..
        } => {
            if *kind == CastKind::DoubleColon {
                *kind = CastKind::Cast;
            }
            if let Ok(to) = tarn_common::data_type(data_type) {
                *data_type = DataType::Custom(vec![Ident::new(to.to_string())].into(), Vec::new());
            }
        }
        _ => {}
    });
    plain
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::parse_expr;

    fn plain(text: &str) -> Expr {
        plain_form(&parse_expr(text).unwrap())
    }

    #[test]
    fn spellings_do_not_count_but_types_and_grouping_do() {
        assert_eq!(
            plain("UPPER((t.X)::TEXT)"),
            plain("upper(CAST(x AS VARCHAR))")
        );
        assert_ne!(plain("x::INT"), plain("x::BIGINT"));
        assert_ne!(plain("a - (b - c)"), plain("a - b - c"));
    }
}
