//! `TABLE(...) PARTITION BY ... ORDER BY ...`, carried in the stock syntax tree as the window
//! function `TABLE(query) OVER (...)`, where every walk of the tree reaches it.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArguments, Ident, OrderByExpr, Query, WindowSpec, WindowType,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::build::{function, select_all};
use super::tokens::is_keyword;

/// The name of the window function that stands for a table argument.
const MARK: &str = "TABLE";

/// The query and clauses of `expr`, if it is a table argument.
pub fn parts(expr: &Expr) -> Option<(&Query, &WindowSpec)> {
    match expr {
        Expr::Function(Function {
            name,
            args: FunctionArguments::Subquery(query),
            over: Some(WindowType::WindowSpec(clauses)),
            ..
        }) if name.to_string() == MARK => Some((query, clauses)),
        _ => None,
    }
}

/// Parses `TABLE(name)` or `TABLE(query)`, and the clauses that follow it.
pub fn parse(parser: &mut Parser) -> Result<Expr, ParserError> {
    let span = parser.expect_keyword(Keyword::TABLE)?.span;
    parser.expect_token(&Token::LParen)?;
    let next = &parser.peek_token_ref().token;
    let is_query = *next == Token::LParen
        || is_keyword(
            next,
            &[
                Keyword::SELECT,
                Keyword::WITH,
                Keyword::VALUES,
                Keyword::FROM,
            ],
        );

    // `TABLE(t PARTITION BY k)` is a likely mistake, so look past the dotted name for a clause.
    let after_name = (1..)
        .step_by(2)
        .map(|ahead| parser.peek_nth_token_ref(ahead))
        .find(|next| next.token != Token::Period);
    let clauses = [
        Keyword::PARTITION,
        Keyword::DISTRIBUTE,
        Keyword::ORDER,
        Keyword::SORT,
        Keyword::WITH,
    ];
    if let Some(clause) = after_name.filter(|next| !is_query && is_keyword(&next.token, &clauses)) {
        return parser.expected_ref("`)`, since the clauses come after TABLE(...)", clause);
    }
    let query = if is_query {
        parser.parse_query()?
    } else {
        select_all(parser.parse_table_factor()?)?
    };
    parser.expect_token(&Token::RParen)?;

    // `DISTRIBUTE BY` and `SORT BY` are other spellings of `PARTITION BY` and `ORDER BY`.
    let mut clauses = WindowSpec {
        window_name: None,
        partition_by: vec![],
        order_by: vec![],
        window_frame: None,
    };
    if parser.parse_keyword(Keyword::WITH) {
        let single = parser.next_token();
        if !single.token.to_string().eq_ignore_ascii_case("SINGLE") {
            return parser.expected("SINGLE PARTITION", single);
        }
        parser.expect_keyword_is(Keyword::PARTITION)?;
    } else if parser
        .parse_one_of_keywords(&[Keyword::PARTITION, Keyword::DISTRIBUTE])
        .is_some()
    {
        parser.expect_keyword_is(Keyword::BY)?;
        clauses.partition_by = match parser.parse_expr()? {
            Expr::Tuple(keys) => keys,
            key => vec![key],
        };
        refuse_bare_column(parser, "PARTITION BY", &clauses.partition_by)?;
    }
    if parser
        .parse_one_of_keywords(&[Keyword::ORDER, Keyword::SORT])
        .is_some()
    {
        parser.expect_keyword_is(Keyword::BY)?;
        clauses.order_by = match parser.maybe_parse(parse_order_list)? {
            Some(items) => items,
            None => vec![parser.parse_order_by_expr()?],
        };
        refuse_bare_column(parser, "ORDER BY", &clauses.order_by)?;
    }

    let over = Some(WindowType::WindowSpec(clauses));
    Ok(Expr::Function(Function {
        over,
        ..function(
            Ident::with_span(span, MARK),
            FunctionArguments::Subquery(query),
        )
    }))
}

/// Parses a list of sort keys such as `(a DESC, b)`. Fails on `(a + b) * 2`, which is one key.
fn parse_order_list(parser: &mut Parser) -> Result<Vec<OrderByExpr>, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let items = parser.parse_comma_separated(Parser::parse_order_by_expr)?;
    parser.expect_token(&Token::RParen)?;
    match parser.peek_token_ref().token {
        Token::Comma | Token::RParen => Ok(items),
        _ => parser.expected("the end of the argument", parser.peek_token()),
    }
}

/// Refuses `PARTITION BY a, b`. The comma would end the argument, which is never what was meant.
fn refuse_bare_column(
    parser: &Parser,
    clause: &str,
    items: &[impl ToString],
) -> Result<(), ParserError> {
    use Keyword::{
        ASC, CURRENT_DATE, CURRENT_TIMESTAMP, DESC, FALSE, NULL, NULLS, ORDER, SORT, TRUE,
    };
    let [comma, column, after] = parser.peek_tokens_ref();
    let is_column = matches!(column.token, Token::Word(_))
        && !is_keyword(
            &column.token,
            &[TRUE, FALSE, NULL, CURRENT_DATE, CURRENT_TIMESTAMP],
        );
    let is_bare = matches!(after.token, Token::Comma | Token::RParen | Token::Period)
        || is_keyword(&after.token, &[ASC, DESC, NULLS, ORDER, SORT]);
    if comma.token == Token::Comma && is_column && is_bare {
        let items = items
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let message = format!(
            "a comma ends the table argument; \
             for several columns write {clause} ({items}, {column})"
        );
        return Err(ParserError::ParserError(format!(
            "{message}{}",
            column.span.start
        )));
    }
    Ok(())
}
