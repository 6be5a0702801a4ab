//! CSV and Markdown: a line for the header and one for each row.

use std::io::{self, Write};

use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::Schema;

use super::printer::Printer;
use super::{cells, printable};

/// Prints CSV or Markdown, which differ only in their separators and their escaping.
pub struct LinePrinter<W> {
    out: W,
    /// What stands before, between and after the cells.
    frame: [&'static str; 3],
    /// Formats one value, or NULL.
    cell: fn(Option<&str>) -> String,
}

/// NULL is nothing, and empty text is `""`.
fn csv_cell(cell: Option<&str>) -> String {
    match cell {
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        other => other.unwrap_or("").into(),
    }
}

/// Escapes what would end the cell, or turn data into HTML or a link.
fn markdown_cell(cell: Option<&str>) -> String {
    let lines = cell.unwrap_or("NULL").lines().map(|line| {
        printable(line)
            .chars()
            .flat_map(|c| {
                "\\|<[*`&"
                    .contains(c)
                    .then_some('\\')
                    .into_iter()
                    .chain([c])
            })
            .collect()
    });
    lines.collect::<Vec<String>>().join("<br>")
}

impl<W: Write> LinePrinter<W> {
    /// Starts a CSV result. On a terminal, control characters are escaped too.
    pub fn csv(schema: &Schema, out: W, on_terminal: bool) -> io::Result<Self> {
        let cell = if on_terminal {
            |cell: Option<&str>| printable(&csv_cell(cell)).into_owned()
        } else {
            csv_cell
        };
        Self {
            out,
            frame: ["", ",", ""],
            cell,
        }
        .with_header(schema)
    }

    /// Starts a Markdown table, with numbers aligned to the right.
    pub fn markdown(schema: &Schema, out: W) -> io::Result<Self> {
        let mut lines = Self {
            out,
            frame: ["| ", " | ", " |"],
            cell: markdown_cell,
        }
        .with_header(schema)?;
        lines.line(schema.fields().iter().map(|field| {
            Some(if field.data_type().is_numeric() {
                "---:"
            } else {
                "---"
            })
        }))?;
        Ok(lines)
    }

    fn with_header(mut self, schema: &Schema) -> io::Result<Self> {
        self.line(
            schema
                .fields()
                .iter()
                .map(|field| Some(field.name().as_str())),
        )
        .map(|()| self)
    }

    fn line<'a>(&mut self, cells: impl Iterator<Item = Option<&'a str>>) -> io::Result<()> {
        let [before, between, after] = self.frame;
        writeln!(
            self.out,
            "{before}{}{after}",
            cells.map(self.cell).collect::<Vec<_>>().join(between)
        )
    }
}

impl<W: Write> Printer for LinePrinter<W> {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()> {
        cells(batch)?
            .iter()
            .try_for_each(|row| self.line(row.iter().map(Option::as_deref)))
    }

    fn finish(&mut self) -> io::Result<()> {
        // Without a blank line, the next Markdown table would continue this one.
        if !self.frame[0].is_empty() {
            writeln!(self.out)?;
        }
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_tells_null_from_empty_text_and_doubles_quotes() {
        assert_eq!(csv_cell(None), "");
        assert_eq!(csv_cell(Some("")), "\"\"");
        assert_eq!(csv_cell(Some("a\"b")), "\"a\"\"b\"");
    }

    #[test]
    fn a_markdown_cell_cannot_end_its_cell_or_its_row() {
        assert_eq!(markdown_cell(Some("a|b\n<i>")), "a\\|b<br>\\<i>");
    }
}
