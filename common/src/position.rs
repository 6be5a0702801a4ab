//! Positions in SQL text, for error messages.

use datafusion::sql::sqlparser::tokenizer::Span;

/// A position in SQL text. Lines and columns count characters from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

impl Position {
    /// The first character.
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where `span` starts, or `None` for the parser's empty span, which is on line 0.
    pub fn of(span: Span) -> Option<Self> {
        (span.start.line > 0).then_some(Self {
            line: span.start.line,
            column: span.start.column,
        })
    }

    /// The first position after `span`.
    pub fn after(span: Span) -> Self {
        Self {
            line: span.end.line,
            column: span.end.column,
        }
    }

    /// Translates a position in a fragment to the enclosing text, in which the fragment starts at
    /// `origin`.
    pub fn from_origin(self, origin: Self) -> Self {
        // Only the fragment's first line is shifted sideways.
        let column = if self.line == 1 {
            origin.column + self.column - 1
        } else {
            self.column
        };
        Self {
            line: origin.line + self.line - 1,
            column,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_line_of_a_fragment_is_shifted_sideways() {
        let at = |line, column| Position { line, column };
        assert_eq!(at(1, 3).from_origin(at(4, 10)), at(4, 12));
        assert_eq!(at(2, 3).from_origin(at(4, 10)), at(5, 3));
    }
}
