//! Which tokens are keywords.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Whether `token` is one of `keywords`.
pub fn is_keyword(token: &Token, keywords: &[Keyword]) -> bool {
    matches!(token, Token::Word(word) if keywords.contains(&word.keyword))
}

/// Makes plain words of `changes` and `before`. After a table's name, the stock parser takes them for
/// the start of a clause that Tarn does not have, and not for an alias.
pub fn unreserve_aliases(tokens: &mut [TokenWithSpan]) {
    for token in tokens {
        if let Token::Word(word) = &mut token.token
            && matches!(word.keyword, Keyword::CHANGES | Keyword::BEFORE)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}
