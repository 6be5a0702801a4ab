//! Places in SQL text, for error messages.

use datafusion::sql::sqlparser::tokenizer::Span;

/// A place in SQL text. Lines and columns count characters from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

impl Position {
    /// The first character.
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where `span` starts, unless it is a span of nothing.
    pub fn of(span: Span) -> Option<Self> {
        (span.start.line > 0).then_some(Self {
            line: span.start.line,
            column: span.start.column,
        })
    }

    /// The first place after `span`.
    pub fn after(span: Span) -> Self {
        Self {
            line: span.end.line,
            column: span.end.column,
        }
    }

    /// This place in a larger text, in which its own text starts at `origin`.
    pub fn from_origin(self, origin: Self) -> Self {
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
