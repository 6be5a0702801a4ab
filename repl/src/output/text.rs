//! Values as text that is safe to show.

use std::borrow::Cow;
use std::io;

use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::util::display::{ArrayFormatter, FormatOptions};

/// The rows of `batch` as text, with `None` for NULL.
pub fn cells(batch: &RecordBatch) -> io::Result<Vec<Vec<Option<String>>>> {
    const OPTIONS: FormatOptions = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    let mut rows = vec![Vec::with_capacity(batch.num_columns()); batch.num_rows()];
    for column in batch.columns() {
        let formatter = ArrayFormatter::try_new(column, &OPTIONS).map_err(io::Error::other)?;
        let nulls = column.logical_nulls();
        for (index, row) in rows.iter_mut().enumerate() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
            if is_null {
                row.push(None);
            } else {
                let text = formatter.value(index).try_to_string();
                row.push(Some(text.map_err(io::Error::other)?));
            }
        }
    }
    Ok(rows)
}

/// Whether a terminal would obey `c` rather than show it.
fn is_command(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with the characters that a terminal would obey spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_command(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}
