//! An item of `ROLLUP`, `CUBE` or `GROUPING SETS` that only starts with a parenthesis. The stock
//! parser takes that for a list of keys, and expects the item to end with it.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (1)) AS t(x) GROUP BY ROLLUP ((x + 1) * 2)
//! DataFusion: error: Expected
//! Tarn: 1; 1
//! ```

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_keyword;

/// What is known about the list that an open bracket has begun.
#[derive(Default)]
struct List {
    has_grouping_items: bool,
    /// The index of the first token of the current item.
    item_start: Option<usize>,
    /// The number of tokens in the item, where all that is between brackets counts as one.
    item_length: usize,
}

/// Puts parentheses around each such item.
pub fn enclose_grouping_items(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut enclosed: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut outer_lists = Vec::new();
    let mut list = List::default();
    let mut follows_keyword = false;
    for token in tokens {
        match &token.token {
            Token::Whitespace(_) => {
                enclosed.push(token);
                continue;
            }
            Token::Comma | Token::RParen | Token::RBracket | Token::RBrace => {
                if let Some(start) = list.item_start.take()
                    && list.has_grouping_items
                    && list.item_length > 1
                    && enclosed[start].token == Token::LParen
                {
                    enclosed.insert(start, enclosed[start].clone());
                    enclosed.push(TokenWithSpan::new(Token::RParen, token.span));
                }
                list.item_length = 0;
                if token.token != Token::Comma {
                    list = outer_lists.pop().unwrap_or_default();
                }
            }
            other => {
                list.item_start.get_or_insert(enclosed.len());
                list.item_length += 1;
                if matches!(other, Token::LParen | Token::LBracket | Token::LBrace) {
                    outer_lists.push(std::mem::take(&mut list));
                    list.has_grouping_items = follows_keyword;
                }
            }
        }
        let keywords = [Keyword::ROLLUP, Keyword::CUBE, Keyword::SETS];
        follows_keyword = is_keyword(&token.token, &keywords);
        enclosed.push(token);
    }
    enclosed
}
