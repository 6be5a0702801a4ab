//! A rough reading of SQL that is still being typed, for colours and completion.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;
use tarn_engine::HelpTopic;

/// The keywords inside queries, expressions and types. Those of statements come from their help.
const QUERY_KEYWORDS: &str = "ALL AND ASC BETWEEN BIGINT BOOLEAN CASE CAST CROSS DATE DECIMAL DESC \
    DISTINCT DISTRIBUTE DIV DOUBLE ELSE END EXCEPT FALSE FILTER FOLLOWING FULL ILIKE IN INNER INT \
    INTERSECT INTERVAL IS JOIN LEFT LIKE NULLS OUTER PRECEDING RANGE RECURSIVE RIGHT ROWS SORT \
    STRING TRUE UNION WINDOW";

/// In upper case.
static KEYWORDS: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let topics = tarn_engine::help();
    let of_statements = topics.iter().flat_map(HelpTopic::keywords);
    of_statements
        .chain(QUERY_KEYWORDS.split_whitespace())
        .map(String::from)
        .collect()
});

pub fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.iter().map(String::as_str)
}

/// What kind of piece of SQL a span is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Keyword,
    /// A name, with its dots and its quotes.
    Name,
    Number,
    Text,
    Comment,
    /// One character of space or punctuation.
    Other,
}

/// Cuts all of `sql` into pieces. One that is left open runs to the end.
pub fn pieces(sql: &str) -> Vec<(Class, Range<usize>)> {
    let mut pieces = Vec::new();
    let mut start = 0;
    while let Some(first) = sql[start..].chars().next() {
        let rest = &sql[start..];
        let through = |open: usize, close: &str| {
            rest[open..]
                .find(close)
                .map_or(rest.len(), |at| open + at + close.len())
        };
        let (class, length) = match first {
            '\'' => (Class::Text, through(1, "'")),
            _ if rest.starts_with("$$") => (Class::Text, through(2, "$$")),
            _ if rest.starts_with("--") => (Class::Comment, through(2, "\n")),
            _ if rest.starts_with("/*") => (Class::Comment, through(2, "*/")),
            _ if first.is_alphanumeric() || matches!(first, '_' | '"' | '`') => {
                // A word ends at the first character outside quotes that a name cannot have.
                let mut quote = None;
                let ends = |c: char| {
                    let is_inside = quote.is_some() || matches!(c, '"' | '`');
                    quote = if quote == Some(c) {
                        None
                    } else {
                        quote.or(is_inside.then_some(c))
                    };
                    !is_inside && !c.is_alphanumeric() && !matches!(c, '_' | '.')
                };
                let word = &rest[..rest.find(ends).unwrap_or(rest.len())];
                match word {
                    _ if first.is_ascii_digit() => (Class::Number, word.len()),
                    _ if KEYWORDS.contains(&word.to_ascii_uppercase()) => {
                        (Class::Keyword, word.len())
                    }
                    _ => (Class::Name, word.len()),
                }
            }
            _ => (Class::Other, first.len_utf8()),
        };
        pieces.push((class, start..start + length));
        start += length;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_every_statement_are_keywords() {
        for word in [
            "select",
            "Materialize",
            "VACUUM",
            "MERGE",
            "TRUNCATE",
            "ENDPOINT",
            "PAUSE",
            "UNDROP",
            "MANAGE",
            "WEEKS",
        ] {
            assert_eq!(pieces(word), [(Class::Keyword, 0..word.len())], "{word}");
        }
        assert_eq!(pieces("name"), [(Class::Name, 0..4)]);
    }
}
