//! What a statement gives back, and the columns of its reports.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, RecordBatch, StringArray, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::Field;
use datafusion::logical_expr::LogicalPlan;

use crate::Result;

/// The result of a statement.
#[derive(Debug)]
pub enum Outcome {
    /// The statement changed something, and this status line says what.
    Done(String),
    /// The statement reports these rows, as `SHOW` does.
    Rows(RecordBatch),
    /// The statement is a query, which has been planned and is yet to run.
    Query(Box<LogicalPlan>),
}

impl Outcome {
    /// A report with these columns.
    pub fn rows<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<Self> {
        Ok(Self::Rows(RecordBatch::try_from_iter_with_nullable(
            columns
                .into_iter()
                .map(|(name, column)| (name, column, true)),
        )?))
    }
}

/// A `STRING` column with the text that `text` gives for each of `items`.
pub fn text_column<'a, T, S: Into<Option<String>>>(
    items: &'a [T],
    text: impl Fn(&'a T) -> S,
) -> ArrayRef {
    Arc::new(
        items
            .iter()
            .map(|item| text(item).into())
            .collect::<StringArray>(),
    )
}

/// An `ARRAY` column. `lengths` has the number of `items` in each row, or `None` for NULL.
pub fn list_column(
    lengths: impl IntoIterator<Item = Option<usize>>,
    items: ArrayRef,
) -> Result<ArrayRef> {
    let lengths: Vec<Option<usize>> = lengths.into_iter().collect();
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let present = lengths.iter().map(Option::is_some).collect();
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(
        item,
        offsets,
        items,
        Some(present),
    )?))
}

/// A `STRUCT` column with these fields, which is NULL in the rows where `present` yields false.
pub fn struct_column<'a>(
    present: impl IntoIterator<Item = bool>,
    fields: impl IntoIterator<Item = (&'a str, ArrayRef)>,
) -> Result<ArrayRef> {
    let (fields, columns): (Vec<_>, Vec<_>) = fields
        .into_iter()
        .map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column))
        .unzip();
    Ok(Arc::new(StructArray::try_new(
        fields.into(),
        columns,
        Some(present.into_iter().collect()),
    )?))
}

/// An `ARRAY<STRING>` column with the texts that `texts` gives for each of `items`.
pub fn texts_column<'a, T, S: Into<Option<Vec<String>>>>(
    items: &'a [T],
    texts: impl Fn(&'a T) -> S,
) -> Result<ArrayRef> {
    let lists: Vec<Option<Vec<String>>> = items.iter().map(|item| texts(item).into()).collect();
    let all: StringArray = lists.iter().flatten().flatten().map(Some).collect();
    list_column(
        lists.iter().map(|list| list.as_ref().map(Vec::len)),
        Arc::new(all),
    )
}
