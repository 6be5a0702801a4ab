//! Errors as a person reads them.

use std::io::Write;

use tarn_engine::{Error, Position, Snippet};

use crate::output::printable;

/// How much of a long line is shown on each side of the caret.
const CONTEXT: usize = 60;

/// Writes lines to standard error. They may quote data, so control characters are escaped.
pub fn to_stderr(lines: &str) {
    let lines: Vec<_> = lines.split('\n').map(printable).collect();
    // There is nowhere left to report a failure of this.
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}

/// Formats an error that has no position in a statement: its message and its help.
pub fn unplaced(error: &Error) -> String {
    format!("error: {}{}", error.message(), help(error))
}

/// Formats a statement's error: the message, the position in `source`, the line with a caret under
/// that position, and the help.
pub fn placed(error: &Error, statement: &Snippet, source: &str) -> String {
    let Position { line, column } = error
        .position()
        .unwrap_or(Position::START)
        .from_origin(statement.origin);
    let excerpt = error.position().and_then(|at| {
        let text: Vec<char> = statement
            .text
            .lines()
            .nth(at.line as usize - 1)?
            .chars()
            .map(|c| if c == '\t' { ' ' } else { c })
            .collect();

        // Cut a long line down to the part around the caret.
        let caret = (at.column as usize - 1).min(text.len());
        let start = caret.saturating_sub(CONTEXT);
        let end = text.len().min(caret + CONTEXT);
        let before = if start > 0 { "..." } else { "" };
        let after = if end < text.len() { "..." } else { "" };
        let shown: String = text[start..end].iter().collect();
        Some(format!(
            "\n   | {before}{shown}{after}\n   | {:>1$}",
            '^',
            before.len() + caret - start + 1
        ))
    });
    format!(
        "error: {}\n  --> {source}:{line}:{column}{}{}",
        error.message(),
        excerpt.unwrap_or_default(),
        help(error)
    )
}

fn help(error: &Error) -> String {
    error.help().map_or(String::new(), |help| {
        format!("\n  help: {}", help.replace('\n', "\n        "))
    })
}
