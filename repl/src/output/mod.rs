//! The four formats of results.

mod fitted;
mod json;
mod lines;
mod table;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::SchemaRef;
use tarn_engine::arrow::util::display::{ArrayFormatter, FormatOptions};

pub use self::fitted::Screen;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

/// Prints one result as its batches come.
pub trait Printer {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

pub fn printer(
    format: Format,
    screen: Option<Screen>,
    schema: SchemaRef,
    out: impl Write + 'static,
) -> io::Result<Box<dyn Printer>> {
    Ok(match format {
        Format::Table if let Some(screen) = screen => {
            Box::new(fitted::Fitted::new(schema, screen, out))
        }
        Format::Table => Box::new(table::Table::new(schema, out)),
        Format::Csv => Box::new(lines::Lines::csv(&schema, out, io::stdout().is_terminal())?),
        Format::Markdown => Box::new(lines::Lines::markdown(&schema, out)?),
        Format::Json => Box::new(json::Json::new(&schema, out)),
    })
}

/// The rows of `batch` as text, with `None` for NULL.
pub fn cells(batch: &RecordBatch) -> io::Result<Vec<Vec<Option<String>>>> {
    const OPTIONS: FormatOptions = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    let mut rows = vec![Vec::with_capacity(batch.num_columns()); batch.num_rows()];
    for column in batch.columns() {
        let (formatter, nulls) = (
            ArrayFormatter::try_new(column, &OPTIONS).map_err(io::Error::other)?,
            column.logical_nulls(),
        );
        for (index, row) in rows.iter_mut().enumerate() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
            row.push(
                (!is_null)
                    .then(|| formatter.value(index).try_to_string())
                    .transpose()
                    .map_err(io::Error::other)?,
            );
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
