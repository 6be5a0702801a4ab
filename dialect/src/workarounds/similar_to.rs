//! `SIMILAR TO`, which DataFusion takes for a search with a regular expression.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use tarn_common::Error;

/// The pattern matches the whole text, with `%` and `_` as in `LIKE`.
pub fn similar_to(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::SimilarTo(Like {
        negated,
        expr: text,
        pattern,
        escape_char,
        ..
    }) = expr
    else {
        return Ok(Transformed::no(expr));
    };
    let Some(pattern) = pattern
        .as_literal()
        .and_then(|pattern| pattern.try_as_str())
        .flatten()
    else {
        return Err(Error::new("the pattern of SIMILAR TO is a string in quotes").into());
    };
    let (mut regex, mut characters, mut in_class) = (String::new(), pattern.chars(), false);
    while let Some(character) = characters.next() {
        match character {
            _ if character == escape_char.unwrap_or('\\') => {
                let escaped = characters
                    .next()
                    .ok_or_else(|| Error::new("the pattern ends in its escape character"))?;
                regex.extend(
                    escaped
                        .is_ascii()
                        .then_some('\\')
                        .into_iter()
                        .chain([escaped]),
                );
            }
            '%' if !in_class => regex.push_str(".*"),
            '_' if !in_class => regex.push('.'),
            '.' | '^' | '$' | '\\' if !in_class => regex.extend(['\\', character]),
            _ => {
                in_class = character == '[' || (in_class && character != ']');
                regex.push(character);
            }
        }
    }
    let operator = if negated {
        Operator::RegexNotMatch
    } else {
        Operator::RegexMatch
    };
    Ok(Transformed::yes(binary_expr(
        *text,
        operator,
        lit(format!("(?s)^(?:{regex})$")),
    )))
}
