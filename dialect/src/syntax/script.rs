//! Scripts: statements between semicolons.

use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};
use tarn_common::Position;

use super::dialect::TarnDialect;
use super::snippet::{Cursor, Snippet};

/// Some text, cut at its semicolons.
#[derive(Debug, Default)]
pub struct Script {
    /// The statements that a semicolon ends, without it.
    pub statements: Vec<Snippet>,
    /// What follows them, unless that is only space and closed comments.
    pub rest: Option<Snippet>,
}

/// Cuts `text` at the semicolons that are outside strings, quoted names and comments. Text that
/// cannot be read, such as an unclosed string, ends up in the rest.
pub fn split(text: &str) -> Script {
    let mut tokens = Vec::new();
    let readable = Tokenizer::new(&TarnDialect::default(), text).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let mut cursor = Cursor::new(text);
    let (mut script, mut start) = (Script::default(), None);
    for token in &tokens {
        match (&token.token, Position::of(token.span)) {
            (Token::Whitespace(_), _) if !hides_lines(&token.token) => {}
            (Token::SemiColon, Some(end)) => {
                script.statements.extend(start.take().map(|start| cursor.snippet(start, Some(end))))
            }
            (_, position) => start = start.or(position),
        }
    }
    let stopped = tokens.last().map_or(Position::START, |token| Position::after(token.span));
    script.rest = start.or((!readable).then_some(stopped)).map(|start| cursor.snippet(start, None));
    script
}

/// Only a line feed ends a `--` comment, so in text whose lines end in a lone CR it would hide all that follows.
pub(super) fn hides_lines(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r'))
}

/// A key that is the same for texts that differ only in spacing, comments, the quoting of names
/// and letter case outside strings.
pub fn normalized(text: &str) -> String {
    let Ok(tokens) = Tokenizer::new(&TarnDialect::default(), text).tokenize() else { return text.into() };
    let keys = tokens.iter().filter_map(|token| match token {
        Token::Whitespace(_) => None,
        Token::Word(word) => Some(format!("{:?}", word.value.to_lowercase())),
        other => Some(format!("{other:?}")),
    });
    keys.collect::<Vec<_>>().join(" ")
}
