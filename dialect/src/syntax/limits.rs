//! Limits that keep a statement's syntax tree within the stack.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_common::{Error, Position, Result};

/// The longest statement.
pub const MAX_STATEMENT_BYTES: usize = 64 << 20;
/// The most operators, joins and set operations chained in one expression or query.
pub const MAX_DEPTH: usize = 5000;

/// The depth that has been counted inside one pair of parentheses or brackets.
#[derive(Default)]
struct Level {
    /// Joins and set operations so far; commas do not end their chain.
    relations: usize,
    /// Operators in the current list item.
    operators: usize,
    /// The depth of the deepest parenthesis in the current list item.
    inner: usize,
    /// The depth of the deepest earlier item of the list.
    deepest_item: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.relations + self.deepest_item.max(self.operators + self.inner)
    }
}

/// Refuses chains that would build too deep a tree. The parser builds them in a loop, so its own
/// limit misses them, but every later pass recurses.
pub fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{
        AND, AT, BETWEEN, DIV, ELSE, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, MINUS, OR,
        SELECT, THEN, UNION, WHEN, XOR,
    };
    let mut outer = Vec::new();
    let mut level = Level::default();
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token {
            word.keyword
        } else {
            Keyword::NoKeyword
        };
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket, _) => outer.push(std::mem::take(&mut level)),
            (Token::RParen | Token::RBracket, _) => {
                let inner = level.depth();
                level = outer.pop().unwrap_or_default();
                level.inner = level.inner.max(inner);
            }
            // These start a new expression, which is a sibling of the last and adds no depth.
            (Token::Comma, _) | (_, WHEN | THEN | ELSE | SELECT) => {
                level = Level {
                    relations: level.relations,
                    deepest_item: level.depth() - level.relations,
                    ..Level::default()
                };
            }
            (Token::VerticalBarRightAngleBracket, _)
            | (_, UNION | EXCEPT | MINUS | INTERSECT | JOIN) => level.relations += 1,
            (_, AND | OR | XOR | IS | IN | LIKE | ILIKE | BETWEEN | DIV | AT) => {
                level.operators += 1
            }
            (
                Token::Word(_)
                | Token::Whitespace(_)
                | Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::Period,
                _,
            ) => {}
            // Any other token counts as an operator, which errs on the safe side.
            _ => level.operators += 1,
        }
        if level.depth() > MAX_DEPTH {
            return Err(Error::new(format!(
                "the statement chains more operators than the limit of {MAX_DEPTH}"
            ))
            .with_help(["use an IN list or VALUES for many values"])
            .at(Position::of(token.span)));
        }
    }
    Ok(())
}

/// Refuses a `GROUP BY` of too many grouping sets. The planner lists them all, and cannot be
/// stopped.
pub fn check_grouping_sets(tokens: &[TokenWithSpan]) -> Result<()> {
    const MAX_SETS: f64 = 4096.0;
    let mut sets = 1.0;
    for (index, token) in tokens.iter().enumerate() {
        let is_followed_by_paren = || {
            tokens[index + 1..]
                .iter()
                .find(|next| !matches!(next.token, Token::Whitespace(_)))
                .is_some_and(|next| next.token == Token::LParen)
        };
        let Token::Word(word) = &token.token else {
            continue;
        };

        // Counts the items between the parentheses that follow.
        let items = || {
            let mut depth = 0;
            let mut items = 1;
            for token in tokens[index + 1..]
                .iter()
                .filter(|token| !matches!(token.token, Token::Whitespace(_)))
            {
                match token.token {
                    Token::LParen => depth += 1,
                    Token::RParen => depth -= 1,
                    Token::Comma if depth == 1 => items += 1,
                    _ => {}
                }
                if depth <= 0 || f64::from(items) > MAX_SETS {
                    break;
                }
            }
            items
        };

        // The sets of the elements of one GROUP BY multiply.
        match word.keyword {
            Keyword::GROUP => sets = 1.0,
            Keyword::CUBE | Keyword::ROLLUP | Keyword::SETS if !is_followed_by_paren() => continue,
            Keyword::CUBE => sets *= 2_f64.powi(items()),
            Keyword::ROLLUP => sets *= f64::from(items() + 1),
            Keyword::SETS => sets *= f64::from(items()),
            _ => continue,
        }
        if sets > MAX_SETS {
            return Err(Error::new(format!(
                "the GROUP BY has more grouping sets than the limit of {MAX_SETS}"
            ))
            .at(Position::of(token.span)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::tokenizer::Tokenizer;

    use super::*;

    fn tokens(text: &str) -> Vec<TokenWithSpan> {
        Tokenizer::new(&GenericDialect, text)
            .tokenize_with_location()
            .unwrap()
    }

    #[test]
    fn a_chain_adds_depth_and_a_list_does_not() {
        let chain = |operators: usize| tokens(&format!("1{}", " + 1".repeat(operators)));
        assert!(check_depth(&chain(MAX_DEPTH)).is_ok());
        assert!(check_depth(&chain(MAX_DEPTH + 1)).is_err());
        assert!(check_depth(&tokens(&"1 + 1, ".repeat(MAX_DEPTH + 1))).is_ok());
    }

    #[test]
    fn grouping_sets_multiply_within_one_group_by() {
        // Twelve columns make exactly the 4096 sets that are allowed.
        let cube = "GROUP BY CUBE (a, b, c, d, e, f, g, h, i, j, k, l)";
        assert!(check_grouping_sets(&tokens(&format!("{cube} {cube}"))).is_ok());
        assert!(check_grouping_sets(&tokens(&format!("{cube}, ROLLUP (m)"))).is_err());
    }
}
