//! The statements whose grammar is DataFusion's. Tarn runs only those that a
//! [`Statement`](super::kind::Statement) takes.

use datafusion::sql::parser::Statement as Stock;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Error, Result};
use tarn_dialect::syntax::Parser;

/// A statement as DataFusion has parsed it.
pub struct StockStatement {
    pub syntax: Stock,
    /// The error to give if it is of a form that Tarn does not run.
    pub unsupported: Error,
}

impl StockStatement {
    /// Reads any statement.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        let first_words = [parser.peek(0), parser.peek(1)]
            .into_iter()
            .filter(|token| !matches!(token, Token::EOF | Token::SemiColon));
        let start = first_words
            .map(Token::to_string)
            .collect::<Vec<_>>()
            .join(" ");
        let unsupported = Error::new(format!("the statement `{start} ...` is not supported"))
            .at(parser.position());
        Ok(Self {
            syntax: parser.statement()?,
            unsupported,
        })
    }

    /// Reads one, if it starts with any of `words`.
    pub fn parse_after(parser: &mut Parser, words: &[&str]) -> Result<Option<Self>> {
        if words.iter().any(|word| parser.sees(0, word)) {
            Self::parse(parser).map(Some)
        } else {
            Ok(None)
        }
    }
}
