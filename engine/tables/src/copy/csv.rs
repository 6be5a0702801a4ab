//! Writes rows as CSV that reads back with the same rows and columns.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringArray};
use datafusion::arrow::csv::{QuoteStyle, WriterBuilder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use tarn_common::Result;

use crate::text::is_blank;

/// A line for each row, or the header if `format` asks for one.
pub fn csv_lines(batch: &RecordBatch, format: &WriterBuilder) -> Result<Vec<u8>> {
    let batch = &with_escapes_doubled(batch, format)?;
    let quoting = format.clone().with_quote_style(QuoteStyle::Always);
    let append = |bytes: &mut Vec<u8>, rows: &RecordBatch, format: &WriterBuilder| {
        format.clone().build(bytes).write(rows)
    };

    // Tarn drops a blank row when it reads, unless the row is quoted.
    let mut bytes = Vec::new();
    let mut start = 0;
    let may_quote = !matches!(format.quote_style(), QuoteStyle::Never);
    for row in blank_rows(batch, format.null())?
        .into_iter()
        .filter(|_| may_quote)
    {
        append(&mut bytes, &batch.slice(start, row - start), format)?;
        append(&mut bytes, &batch.slice(row, 1), &quoting)?;
        start = row + 1;
    }
    append(
        &mut bytes,
        &batch.slice(start, batch.num_rows() - start),
        format,
    )?;

    // A single column has no delimiter, so a reader would take another character for one.
    if may_quote && batch.num_columns() == 1 && bytes.iter().any(|byte| b",;|\t".contains(byte)) {
        bytes.clear();
        append(&mut bytes, batch, &quoting)?;
    }
    Ok(bytes)
}

/// The rows all of whose cells are written as nothing, or as spaces.
fn blank_rows(batch: &RecordBatch, null: &str) -> Result<Vec<usize>> {
    // Each column strikes out the rows in which it has something. The first leaves few.
    let mut rows = Vec::from_iter(0..batch.num_rows());
    let mut text = String::new();
    for column in batch.columns() {
        let cells = ArrayFormatter::try_new(column, &FormatOptions::new().with_null(null))?;
        let is_never_blank = column.data_type().is_primitive();
        rows.retain(|&row| {
            text.clear();
            !(is_never_blank && column.is_valid(row))
                && cells.value(row).write(&mut text).is_ok()
                && is_blank(&text)
        });
    }
    Ok(rows)
}

/// Doubles the escape character in text, if that is how quotes are written. The CSV writer leaves it
/// alone, so at the end of a value it would escape the closing quote.
fn with_escapes_doubled(batch: &RecordBatch, format: &WriterBuilder) -> Result<RecordBatch> {
    let escape = char::from(format.escape()).to_string();
    if format.double_quote() || format.escape() == format.quote() {
        return Ok(batch.clone());
    }
    let columns = batch
        .columns()
        .iter()
        .map(|column| match column.as_string_opt::<i32>() {
            Some(texts) => {
                let doubled = texts
                    .iter()
                    .map(|text| Some(text?.replace(&escape, &escape.repeat(2))));
                Arc::new(doubled.collect::<StringArray>())
            }
            None => Arc::clone(column),
        });
    Ok(RecordBatch::try_new(batch.schema(), columns.collect())?)
}
