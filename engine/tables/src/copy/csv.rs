//! Writes rows as CSV that reads back with the same rows and columns.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::csv::{QuoteStyle, WriterBuilder};
use tarn_common::Result;

use crate::text::is_blank;

/// A line for each row, or the header if `format` asks for one.
pub fn csv_lines(batch: &RecordBatch, format: &WriterBuilder) -> Result<Vec<u8>> {
    let quoting = format.clone().with_quote_style(QuoteStyle::Always);
    let append = |bytes: &mut Vec<u8>, rows: &RecordBatch, format: &WriterBuilder| {
        format.clone().build(bytes).write(rows)
    };

    // Tarn drops a blank row when it reads, unless the row is quoted.
    let mut bytes = Vec::new();
    let mut start = 0;
    let may_quote = !matches!(format.quote_style(), QuoteStyle::Never) && format.null().is_empty();
    for row in (0..batch.num_rows()).filter(|&row| may_quote && is_blank_row(batch, row)) {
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

fn is_blank_row(batch: &RecordBatch, row: usize) -> bool {
    batch.columns().iter().all(|column| {
        let is_blank_text = || {
            column
                .as_string_opt::<i32>()
                .is_some_and(|text| is_blank(text.value(row)))
        };
        column.is_null(row) || column.data_type().is_null() || is_blank_text()
    })
}
