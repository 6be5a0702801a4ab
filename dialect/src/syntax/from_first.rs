//! A query that is only a `FROM` and what follows it, which has all of the table's columns.
//!
//! ```text
//! FROM (VALUES (1), (2)) AS t(x) WHERE x = 2
//! DataFusion: error: found: WHERE
//! Tarn: 2
//! ```
//!
//! Without the `WHERE`, DataFusion returns rows that have no columns.

use datafusion::sql::sqlparser::ast::{Select, SelectFlavor, SelectItem};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const SET_OPERATORS: [Keyword; 3] = [Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT];

/// Puts `SELECT *` before each `FROM` that opens a query which has no `SELECT`.
pub fn insert_select_all(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut completed: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter();
    while let Some(token) = rest.next() {
        if keyword(&token.token) == Keyword::FROM
            && (opens_query(&completed) || follows_preamble(&completed))
            && !has_select(rest.as_slice())
        {
            let added = [Token::make_keyword("SELECT"), Token::Mul];
            completed.extend(added.map(|added| TokenWithSpan::new(added, token.span)));
        }
        completed.push(token);
    }
    completed
}

/// Does the same where only the parser can tell that a query opens, as after `EXPLAIN`.
pub fn select_all_columns(select: &mut Select) {
    if select.flavor == SelectFlavor::FromFirstNoSelect {
        select.flavor = SelectFlavor::Standard;
        select.projection = vec![SelectItem::Wildcard(Default::default())];
    }
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Whether a `FROM` that follows `before` can only be the start of a query.
fn opens_query(before: &[TokenWithSpan]) -> bool {
    let before = before.iter().rev().map(|token| &token.token);
    let mut before = before.filter(|token| !matches!(token, Token::Whitespace(_)));
    let Some(last) = before.next() else {
        return true;
    };
    let earlier = before.next().map_or(Keyword::NoKeyword, keyword);
    match keyword(last) {
        _ if *last == Token::LParen => earlier != Keyword::TRIM,
        Keyword::ALL | Keyword::DISTINCT => SET_OPERATORS.contains(&earlier),
        other => SET_OPERATORS.contains(&other),
    }
}

/// Whether `before` ends with a `WITH` clause, or with the words of a statement that takes a query.
fn follows_preamble(before: &[TokenWithSpan]) -> bool {
    let before = before.iter().rev().map(|token| &token.token);
    let mut before = before
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .peekable();
    let follows_as = before
        .peek()
        .is_some_and(|last| keyword(last) == Keyword::AS);

    // Go back to the first word of the statement, or of the parentheses that are open.
    let mut depth = 0;
    let mut first = Keyword::NoKeyword;
    for token in before {
        match (token, keyword(token)) {
            (Token::RParen, _) => depth += 1,
            (Token::LParen, _) if depth == 0 => break,
            (Token::LParen, _) => depth -= 1,
            _ if depth > 0 => {}
            (_, Keyword::SELECT | Keyword::DELETE | Keyword::UPDATE | Keyword::FROM) => {
                return false;
            }
            (_, word) => first = word,
        }
    }
    matches!(first, Keyword::WITH | Keyword::INSERT) || first == Keyword::CREATE && follows_as
}

/// Whether the query that goes on with `rest` has a `SELECT` of its own.
fn has_select(rest: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    for token in rest {
        match (&token.token, keyword(&token.token)) {
            (Token::LParen, _) => depth += 1,
            (Token::RParen, _) if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            (_, Keyword::SELECT) => return true,
            (Token::RParen | Token::VerticalBarRightAngleBracket, _) => return false,
            (_, word) if SET_OPERATORS.contains(&word) => return false,
            _ => {}
        }
    }
    false
}
