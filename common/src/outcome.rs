//! What a statement that is not a query gives back.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};

use crate::Result;

/// The result of a statement that has run to its end.
#[derive(Debug)]
pub enum Outcome {
    /// It changed something, and this line says what.
    Done(String),
    /// It reports something.
    Rows(RecordBatch),
}

impl Outcome {
    /// A report with these columns.
    pub fn rows<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<Self> {
        Ok(Self::Rows(RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, column)| (name, column, true)),
        )?))
    }
}

/// A `STRING` column with the text that `text` gives for each of `items`.
pub fn text_column<'a, T, S: Into<Option<String>>>(items: &'a [T], text: impl Fn(&'a T) -> S) -> ArrayRef {
    Arc::new(items.iter().map(|item| text(item).into()).collect::<StringArray>())
}
