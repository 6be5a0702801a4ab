//! The generic dialect, with hooks for what Tarn adds inside expressions.
//!
//! It also corrects the precedence of `IS DISTINCT FROM`. The stock parser reads `a IS DISTINCT
//! FROM b AND c` as a comparison of `a` with `b AND c`:
//!
//! ```text
//! SELECT true IS DISTINCT FROM false AND false
//! DataFusion: true
//! Tarn: false
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/23692>

use std::any::TypeId;
use std::cell::RefCell;

use datafusion::sql::sqlparser::ast::{Array, BinaryOperator, Expr};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::Error;

use super::subquery_tests::parse_subquery_test;
use super::table_argument;
use super::tokens::is_keyword;

/// The dialect for one parse. It behaves as `GenericDialect`, except as noted on each method.
#[derive(Debug, Default)]
pub struct TarnDialect {
    /// The furthest error inside a table argument. After `name =>` the stock parser swallows it,
    /// backs up, and complains about the arrow.
    pub swallowed: RefCell<Option<Error>>,
}

/// Implements each of these flags by asking `GenericDialect`.
macro_rules! as_generic {
    ($($flag:ident)*) => { $(fn $flag(&self) -> bool { GenericDialect.$flag() })* };
}

impl Dialect for TarnDialect {
    /// Poses as `GenericDialect`, because much of the stock parser tests the type and not a flag.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        GenericDialect.is_delimited_identifier_start(c)
    }

    fn is_identifier_start(&self, c: char) -> bool {
        GenericDialect.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        GenericDialect.is_identifier_part(c)
    }

    /// Parsed so that the planner can answer `VERSION AS OF`.
    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn supports_map_literal_with_angle_brackets(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_lambda_functions(&self) -> bool {
        true
    }

    /// These words start no clause here, so they can also name a column that follows a comma.
    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        match keyword {
            Keyword::TOP | Keyword::VIEW | Keyword::EXPLAIN | Keyword::ANALYZE => true,
            Keyword::CLUSTER | Keyword::SORT | Keyword::DISTRIBUTE => {
                !parser.peek_keyword(Keyword::BY)
            }
            _ => GenericDialect.is_column_alias(keyword, parser),
        }
    }

    /// Parses `TABLE(...)`, `array(...)`, and the names that the stock parser takes for calls.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Token::Word(word) = &parser.peek_token_ref().token else {
            return None;
        };
        if parser.peek_nth_token_ref(1).token != Token::LParen {
            // The stock parser takes `user`, and after a dot a few more words, for calls.
            let is_name =
                word.keyword == Keyword::USER || parser.get_current_token().token == Token::Period;
            return is_name.then(|| parser.parse_identifier().map(Expr::Identifier));
        }
        match word.keyword {
            Keyword::TABLE => Some(table_argument::parse(parser).inspect_err(|error| {
                let error = Error::from(error.clone());
                let mut furthest = self.swallowed.borrow_mut();
                if furthest
                    .as_ref()
                    .is_none_or(|other| other.position() < error.position())
                {
                    *furthest = Some(error);
                }
            })),
            Keyword::ARRAY
                if !is_keyword(
                    &parser.peek_nth_token_ref(2).token,
                    &[Keyword::SELECT, Keyword::WITH],
                ) =>
            {
                Some(parse_array(parser))
            }
            _ => None,
        }
    }

    /// Parses `IS [NOT] DISTINCT FROM` with the right precedence, `DIV`, and the tests of
    /// subqueries that the stock parser gets wrong.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let is_distinct = parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]);
        if is_distinct
            || parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM])
        {
            let build = if is_distinct {
                Expr::IsDistinctFrom
            } else {
                Expr::IsNotDistinctFrom
            };
            return Some(
                parser
                    .parse_subexpr(precedence)
                    .map(|right| build(Box::new(left.clone()), Box::new(right))),
            );
        }
        if let Some(comparison) = parse_subquery_test(parser, left) {
            return Some(comparison);
        }
        parser.parse_keyword(Keyword::DIV).then(|| {
            let right = Box::new(parser.parse_subexpr(precedence)?);
            Ok(Expr::BinaryOp {
                left: Box::new(left.clone()),
                op: BinaryOperator::MyIntegerDivide,
                right,
            })
        })
    }

    // Left off is the syntax that DataFusion's planner would refuse or, worse, ignore: PREWHERE,
    // `* ILIKE`, SETTINGS, FORMAT, WITH FILL, and comments that hold SQL.
    as_generic! {
        allow_extract_custom
        allow_extract_single_quotes
        support_map_literal_syntax
        supports_array_typedef_with_brackets
        supports_bitwise_shift_operators
        supports_comma_separated_trim
        supports_comment_on
        supports_data_type_signed_suffix
        supports_dictionary_syntax
        supports_empty_projections
        supports_explain_with_utility_options
        supports_extract_comma_syntax
        supports_filter_during_aggregation
        supports_from_first_select
        supports_group_by_expr
        supports_interval_options
        supports_left_associative_joins_without_parens
        supports_limit_comma
        supports_named_fn_args_with_assignment_operator
        supports_nested_comments
        supports_parens_around_table_factor
        supports_pipe_operator
        supports_projection_trailing_commas
        supports_select_wildcard_except
        supports_select_wildcard_exclude
        supports_select_wildcard_rename
        supports_select_wildcard_replace
        supports_string_escape_constant
        supports_struct_literal
        supports_unicode_string_literal
        supports_values_as_table_factor
        supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}

/// `array(a, b)` is `[a, b]`.
fn parse_array(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.expect_keyword_is(Keyword::ARRAY)?;
    parser.expect_token(&Token::LParen)?;
    let elem = parser.parse_comma_separated0(Parser::parse_expr, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Array(Array { elem, named: false }))
}
