//! Pieces of SQL text, found by line and column.

use datafusion::sql::sqlparser::tokenizer::Span;
use tarn_common::Position;

/// A piece of a larger text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snippet {
    /// The piece, as written.
    pub text: String,
    /// Where it starts.
    pub origin: Position,
}

/// `text` with each span replaced. The spans must not overlap.
pub fn replace_spans(text: &str, mut replacements: Vec<(Span, String)>) -> String {
    replacements.sort();
    let mut cursor = Cursor::new(text);
    let mut from = Position::START;
    let mut result = String::new();
    for (span, replacement) in replacements {
        result += &cursor.snippet(from, Position::of(span)).text;
        result += &replacement;
        from = Position::after(span);
    }
    result + &cursor.snippet(from, None).text
}

/// Converts lines and columns to byte offsets. It is quick as long as they are asked for in order.
pub(super) struct Cursor<'a> {
    text: &'a str,
    position: Position,
    offset: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            position: Position::START,
            offset: 0,
        }
    }

    /// The text from `origin` up to `end`, or else to its own end.
    pub fn snippet(&mut self, origin: Position, end: Option<Position>) -> Snippet {
        let start = self.seek(origin);
        let end = end.map_or(self.text.len(), |end| self.seek(end));
        Snippet {
            text: self.text[start..end.max(start)].into(),
            origin,
        }
    }

    /// Moves to `target`, and returns its byte offset.
    fn seek(&mut self, target: Position) -> usize {
        if target < self.position {
            *self = Self::new(self.text);
        }
        for c in self.text[self.offset..].chars() {
            if self.position >= target {
                break;
            }
            let Position { line, column } = self.position;
            self.position = if c == '\n' {
                Position {
                    line: line + 1,
                    column: 1,
                }
            } else {
                Position {
                    line,
                    column: column + 1,
                }
            };
            self.offset += c.len_utf8();
        }
        self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_characters_and_a_cursor_can_go_back() {
        let at = |line, column| Position { line, column };
        let mut cursor = Cursor::new("éa\nbéc");
        assert_eq!(cursor.snippet(at(2, 2), None).text, "éc");
        assert_eq!(cursor.snippet(at(1, 2), Some(at(2, 2))).text, "a\nb");
    }
}
