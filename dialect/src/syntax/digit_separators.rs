//! Underscores between the digits of a number, where the stock parser sees an alias begin.
//!
//! ```text
//! SELECT 5 * 1_000
//! DataFusion: 5
//! Tarn: 5000
//! ```

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Takes the underscores out of numbers. The tokenizer keeps them, and the planner refuses them.
pub fn drop_digit_separators(tokens: &mut [TokenWithSpan]) {
    for token in tokens {
        if let Token::Number(digits, _) = &mut token.token {
            digits.retain(|c| c != '_');
        }
    }
}
