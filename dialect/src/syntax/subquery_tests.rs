//! `IN`, `ANY` and `ALL` with a query in parentheses that is only the first part of their operand.
//! The stock parser takes it for the whole.
//!
//! ```text
//! SELECT 2 IN ((SELECT 1), 2), 2 = ANY ((SELECT 1) UNION (SELECT 2))
//! DataFusion: error: Expected
//! Tarn: true, true
//! ```

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::is_keyword;

/// The words that carry a query on after its parenthesis.
const CONTINUING: [Keyword; 6] = [
    Keyword::EXCEPT,
    Keyword::INTERSECT,
    Keyword::LIMIT,
    Keyword::OFFSET,
    Keyword::ORDER,
    Keyword::UNION,
];

/// Parses such a test of `left`, if one is next.
pub fn parse_subquery_test(parser: &mut Parser, left: &Expr) -> Option<Result<Expr, ParserError>> {
    let token = |index| &parser.peek_nth_token_ref(index).token;
    let negated = is_keyword(token(0), &[Keyword::NOT]);
    let words = 1 + usize::from(negated);
    if is_keyword(token(words - 1), &[Keyword::IN]) {
        let next = after_inner_parentheses(parser, words)?;
        let is_list = *next != Token::RParen && !is_keyword(next, &CONTINUING);
        return is_list.then(|| {
            let list = enclosed(parser, words, |parser| {
                parser.parse_comma_separated(Parser::parse_expr)
            })?;
            let expr = Box::new(left.clone());
            Ok(Expr::InList {
                expr,
                list,
                negated,
            })
        });
    }

    let compare_op = match token(0) {
        Token::Eq => BinaryOperator::Eq,
        Token::Neq => BinaryOperator::NotEq,
        Token::Lt => BinaryOperator::Lt,
        Token::LtEq => BinaryOperator::LtEq,
        Token::Gt => BinaryOperator::Gt,
        Token::GtEq => BinaryOperator::GtEq,
        _ => return None,
    };
    let is_all = is_keyword(token(1), &[Keyword::ALL]);
    let is_any = is_keyword(token(1), &[Keyword::ANY, Keyword::SOME]);
    let is_query =
        (is_all || is_any) && is_keyword(after_inner_parentheses(parser, 2)?, &CONTINUING);
    is_query.then(|| {
        let right = Box::new(Expr::Subquery(enclosed(parser, 2, Parser::parse_query)?));
        let left = Box::new(left.clone());
        Ok(if is_all {
            Expr::AllOp {
                left,
                compare_op,
                right,
            }
        } else {
            Expr::AnyOp {
                left,
                compare_op,
                right,
                is_some: false,
            }
        })
    })
}

/// If `((` follows the next `words` tokens, the token after the `)` that closes the second.
fn after_inner_parentheses<'a>(parser: &'a Parser, words: usize) -> Option<&'a Token> {
    let mut tokens = (parser.index()..)
        .map(|index| &parser.token_at(index).token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .skip(words);
    if (tokens.next()?, tokens.next()?) != (&Token::LParen, &Token::LParen) {
        return None;
    }
    let mut depth = 1;
    while depth > 0 {
        match tokens.next()? {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return None,
            _ => {}
        }
    }
    tokens.next()
}

/// Skips `words` tokens, and parses what is in the parentheses after them.
fn enclosed<'a, T>(
    parser: &mut Parser<'a>,
    words: usize,
    parse: impl FnOnce(&mut Parser<'a>) -> Result<T, ParserError>,
) -> Result<T, ParserError> {
    (0..words).for_each(|_| parser.advance_token());
    parser.expect_token(&Token::LParen)?;
    let parsed = parse(parser)?;
    parser.expect_token(&Token::RParen)?;
    Ok(parsed)
}
