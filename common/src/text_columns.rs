//! Tells a user whose statement failed that a file's column is text because of a few cells.

use std::sync::{Arc, Mutex};

use crate::threads::locked;
use crate::{Error, ErrorKind};

/// The most columns that one error names.
const MAX_NAMED: usize = 3;

/// The columns of a statement's files that would have been numbers or dates but for some cell.
#[derive(Debug, Clone, Default)]
pub struct TextColumns(Arc<Mutex<Vec<TextColumn>>>);

/// A column, and the first cell that made it text.
#[derive(Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct TextColumn {
    pub name: String,
    pub cell: String,
    pub file: String,
    pub line: usize,
}

impl TextColumns {
    /// Records a column. A file may be opened more than once.
    pub fn add(&self, column: TextColumn) {
        let mut columns = locked(&self.0);
        if !columns.contains(&column) {
            columns.push(column);
        }
    }

    /// If `error` is about text, adds a line of help for each column that `statement` names. If it
    /// names none, as `SELECT *` does, any of them may be the cause.
    pub fn explain(&self, error: Error, statement: &str) -> Error {
        let columns = locked(&self.0);
        let message = error.message().to_lowercase();
        let is_about_text = message.contains("string")
            || columns
                .iter()
                .any(|column| error.message().contains(&column.cell));
        if error.kind() != ErrorKind::Invalid || !is_about_text {
            return error;
        }
        let statement = statement.to_lowercase();
        let is_named = |column: &&TextColumn| statement.contains(&column.name.to_lowercase());
        let names_any = columns.iter().any(|column| is_named(&column));
        let causes = columns
            .iter()
            .filter(|column| !names_any || is_named(column));
        error.with_help(causes.take(MAX_NAMED).map(|column| {
            let TextColumn {
                name,
                cell,
                file,
                line,
            } = column;
            format!("column `{name}` is text because of '{cell}' on line {line} of {file}")
        }))
    }
}
