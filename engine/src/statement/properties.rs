//! Lists of properties and options.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::Error;
use tarn_common::Result;
use tarn_dialect::syntax::Parser;

/// Reads a string, or a dotted name without quotes.
pub fn key(parser: &mut Parser) -> Result<String> {
    parser
        .string()
        .or_else(|_| parser.name().map(|name| name.parts.join(".")))
}

/// Reads `(key [=] value, ...)`. No key may be given twice.
pub fn pairs(parser: &mut Parser) -> Result<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    parser.list(|parser| {
        let position = parser.position();
        let key = key(parser)?;
        let _ = parser.sql().consume_token(&Token::Eq);
        let value = match parser.peek(0) {
            Token::Word(word) if word.quote_style.is_none() => {
                parser.sql().next_token().to_string()
            }
            Token::Number(..) => parser.sql().next_token().to_string(),
            _ => parser.string()?,
        };
        if pairs.insert(key.clone(), value).is_some() {
            return Err(Error::new(format!("'{key}' is given twice")).at(position));
        }
        Ok(())
    })?;
    Ok(pairs)
}
