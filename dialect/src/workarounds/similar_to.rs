//! `SIMILAR TO`, which DataFusion takes for a search with a regular expression.
//!
//! ```text
//! SELECT 'abc' SIMILAR TO 'b'
//! DataFusion: true
//! Tarn: false
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/22263>

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use tarn_common::Error;

/// Rewrites `SIMILAR TO` as a match with an equivalent regular expression. The pattern must match
/// the whole text, and `%` and `_` are wildcards as in `LIKE`.
pub fn similar_to_as_regex(expr: Expr) -> Result<Transformed<Expr>> {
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
    let regex = pattern_to_regex(pattern, escape_char.unwrap_or('\\'))?;
    let operator = if negated {
        Operator::RegexNotMatch
    } else {
        Operator::RegexMatch
    };
    Ok(Transformed::yes(binary_expr(*text, operator, lit(regex))))
}

/// Translates a `SIMILAR TO` pattern to an anchored regular expression.
fn pattern_to_regex(pattern: &str, escape: char) -> Result<String> {
    let mut regex = String::new();
    let mut characters = pattern.chars();
    // Inside a character class such as `[a-z%]`, the wildcards are ordinary characters.
    let mut in_class = false;
    while let Some(character) = characters.next() {
        match character {
            _ if character == escape => {
                let escaped = characters
                    .next()
                    .ok_or_else(|| Error::new("the pattern ends in its escape character"))?;
                if escaped.is_ascii() {
                    regex.push('\\');
                }
                regex.push(escaped);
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

    // With `(?s)`, the wildcards match line feeds too.
    Ok(format!("(?s)^(?:{regex})$"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_are_translated_only_outside_a_class() {
        assert_eq!(
            pattern_to_regex("a%[%_]_.", '\\').unwrap(),
            r"(?s)^(?:a.*[%_].\.)$"
        );
    }

    #[test]
    fn an_escape_character_needs_a_character_after_it() {
        assert_eq!(pattern_to_regex("5#%", '#').unwrap(), r"(?s)^(?:5\%)$");
        assert!(pattern_to_regex("5#", '#').is_err());
    }
}
