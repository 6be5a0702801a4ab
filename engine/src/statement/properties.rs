//! Lists of properties and options.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::Error;
use tarn_common::Result;
use tarn_dialect::syntax::Parser;

/// A string, or a dotted name without quotes.
pub fn key(parser: &mut Parser) -> Result<String> {
    parser
        .string()
        .or_else(|_| parser.name().map(|name| name.parts.join(".")))
}

/// `(key [=] value, ...)`
pub fn pairs(parser: &mut Parser) -> Result<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    parser.list(|parser| {
        let (position, key) = (parser.position(), key(parser)?);
        let _ = parser.sql().consume_token(&Token::Eq);
        let value = match parser.peek(0) {
            Token::Word(word) if word.quote_style.is_none() => {
                parser.sql().next_token().to_string()
            }
            Token::Number(..) => parser.sql().next_token().to_string(),
            _ => parser.string()?,
        };
        pairs.insert(key.clone(), value).map_or(Ok(()), |_| {
            Err(Error::new(format!("'{key}' is given twice")).at(position))
        })
    })?;
    Ok(pairs)
}
