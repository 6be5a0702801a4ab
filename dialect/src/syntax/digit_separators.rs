//! Underscores between the digits of a number, where the stock parser sees an alias begin.
//!
//! ```text
//! SELECT 5 * 1_000
//! DataFusion: 5
//! Tarn: 5000
//! ```

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_common::{Error, Position, Result};

/// Takes the underscores out of numbers. The tokenizer keeps them, and the planner refuses them.
/// Fails on a number that runs into a name, as in `10k`, which would become its alias.
pub fn drop_digit_separators(tokens: &mut [TokenWithSpan]) -> Result<()> {
    for pair in tokens.windows(2) {
        if let (Token::Number(digits, _), Token::Word(word)) = (&pair[0].token, &pair[1].token)
            && word.keyword == Keyword::NoKeyword
            && word.quote_style.is_none()
        {
            let error = Error::new(format!("`{digits}{}` is not a number", word.value));
            return Err(error.at(Position::of(pair[0].span)));
        }
    }
    for token in tokens {
        if let Token::Number(digits, _) = &mut token.token {
            digits.retain(|c| c != '_');
        }
    }
    Ok(())
}
