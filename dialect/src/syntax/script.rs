//! Scripts: statements between semicolons.

use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};
use tarn_common::Position;
use tarn_common::logging::without_tokens;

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
    let readable = Tokenizer::new(&TarnDialect::default(), text)
        .tokenize_with_location_into_buf(&mut tokens)
        .is_ok();
    let mut cursor = Cursor::new(text);
    let mut script = Script::default();
    // Where the current statement began, once it has a token.
    let mut start = None;
    for token in &tokens {
        match (&token.token, Position::of(token.span)) {
            (Token::Whitespace(_), _) if !hides_lines(&token.token) => {}
            (Token::SemiColon, Some(end)) => {
                if let Some(start) = start.take() {
                    script.statements.push(cursor.snippet(start, Some(end)));
                }
            }
            (_, position) => start = start.or(position),
        }
    }

    // The rest is an unfinished statement, or else starts where the tokenizer gave up.
    let stopped = tokens
        .last()
        .map_or(Position::START, |token| Position::after(token.span));
    script.rest = start
        .or((!readable).then_some(stopped))
        .map(|start| cursor.snippet(start, None));
    script
}

/// Whether `token` is a `--` comment that runs on past a carriage return. Only a line feed ends
/// such a comment, so in text whose lines end in a lone CR it would hide all that follows.
pub(super) fn hides_lines(token: &Token) -> bool {
    matches!(
        token,
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. })
            if comment.trim_end().contains('\r')
    )
}

/// A key that is the same for texts that differ only in spacing, comments, the quoting of names
/// and letter case outside strings.
pub fn normalized(text: &str) -> String {
    let Ok(tokens) = Tokenizer::new(&TarnDialect::default(), text).tokenize() else {
        return text.into();
    };
    let keys = tokens.iter().filter_map(|token| match token {
        Token::Whitespace(_) => None,
        Token::Word(word) => Some(format!("{:?}", word.value.to_lowercase())),
        other => Some(format!("{other:?}")),
    });
    keys.collect::<Vec<_>>().join(" ")
}

/// The start of a statement as a log may show it: without comments, and with `?` for each value.
pub fn redacted(text: &str) -> String {
    const READ_BYTES: usize = 4096;
    const SHOWN_CHARACTERS: usize = 300;

    // The cut may leave a string open. That ends the tokens, so none of it is shown.
    let mut tokens = Vec::new();
    let start = &text[..text.floor_char_boundary(READ_BYTES)];
    let is_whole = Tokenizer::new(&TarnDialect::default(), start)
        .tokenize_with_location_into_buf(&mut tokens)
        .is_ok()
        && start.len() == text.len();

    // After a quote that is badly escaped, as in 'O'Hara', values read as names. Where there is a
    // sign of that, nothing from the first quote on is shown.
    let is_quoted = |token: &Token| token.to_string().ends_with(['\'', '"']);
    let is_word = |token: &Token| matches!(token, Token::Word(_));
    let word_touches_quote = tokens.windows(2).any(|pair| {
        let first = &pair[0].token;
        let second = &pair[1].token;
        is_word(first) && is_quoted(second) || is_quoted(first) && is_word(second)
    });
    if word_touches_quote || !is_whole {
        let first_quote = tokens.iter().position(|token| is_quoted(&token.token));
        tokens.truncate(first_quote.unwrap_or(tokens.len()));
    }

    let mut shown = String::new();
    for token in tokens {
        match token.token {
            Token::Whitespace(_) if shown.is_empty() || shown.ends_with(' ') => {}
            Token::Whitespace(_) => shown.push(' '),
            // A value in double quotes reads as a name.
            Token::Word(word) if word.quote_style == Some('"') => shown.push('?'),
            Token::Word(word) => shown += &word.to_string(),
            other => {
                let text = other.to_string();
                let is_operator = text
                    .bytes()
                    .all(|byte| b"()[]{}<>=!+-*/%|&^~:;,.".contains(&byte));
                shown += if is_operator { &text } else { "?" };
            }
        }
    }
    let shown = without_tokens(&shown);
    let is_cut = !is_whole || word_touches_quote || shown.chars().count() > SHOWN_CHARACTERS;
    let shown: String = shown.trim_end().chars().take(SHOWN_CHARACTERS).collect();
    if is_cut { shown + " ..." } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_in_a_string_a_name_or_a_comment_ends_nothing() {
        let script = split("SELECT ';', `;` /* ; */; -- ;\nSELECT $$;$$; SELECT 'open;");
        let statements: Vec<&str> = script
            .statements
            .iter()
            .map(|statement| statement.text.as_str())
            .collect();
        assert_eq!(statements, ["SELECT ';', `;` /* ; */", "SELECT $$;$$"]);
        assert_eq!(script.rest.unwrap().text, "SELECT 'open;");
    }

    #[test]
    fn a_redacted_statement_has_no_value_and_no_comment() {
        let text =
            "INSERT INTO s.t -- ana\n VALUES ('ana', -1.5e3, \"ana\", $$ana$$, X'ab', E'ana', '')";
        assert_eq!(
            redacted(text),
            "INSERT INTO s.t VALUES (?, -?, ?, ?, ?, ?, ?)"
        );
        assert_eq!(redacted("DROP TOKEN TARN_0123456789ab_34"), "DROP TOKEN ?");
        assert_eq!(redacted("SELECT 'O'Hara', 'D'Arcy'"), "SELECT ...");
        assert_eq!(redacted("SELECT 1, 'the dogs' secret'"), "SELECT ?, ...");
        assert_eq!(redacted("SELECT 'never closed"), "SELECT ...");
        assert_eq!(
            redacted(&format!("SELECT '{}'", "é".repeat(5000))),
            "SELECT ..."
        );
    }
}
