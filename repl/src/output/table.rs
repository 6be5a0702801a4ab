//! A table with borders, for people.

use std::io::{self, BufReader, BufWriter, Seek, Write};

use comfy_table::CellAlignment;
use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::{FieldRef, SchemaRef};
use tempfile::SpooledTempFile;

use super::printer::Printer;
use super::{cells, printable};

/// Lines between the columns and under the header, and none between the rows.
const BORDERS: &str = "││──├─┼┤│    ┬┴┌┐└┘";

/// The most bytes of cells that wait in memory, and not in a temporary file.
const HELD_BYTES: usize = 4 << 20;
/// The number of rows that are laid out at once.
const PAGE_ROWS: usize = 512;
/// The lines of a table above its first row.
const HEADER_LINES: usize = 3;

/// Prints a whole result as a table. No row can be printed before all have sized the columns.
pub struct TablePrinter<W> {
    out: W,
    schema: SchemaRef,
    /// The width of each column's widest cell so far.
    widths: Vec<u16>,
    /// The cells, as a JSON array for each page of rows.
    pages: BufWriter<SpooledTempFile>,
}

impl<W: Write> TablePrinter<W> {
    pub fn new(schema: SchemaRef, out: W) -> Self {
        Self {
            out,
            widths: vec![0; schema.fields().len()],
            schema,
            pages: BufWriter::new(SpooledTempFile::new(HELD_BYTES)),
        }
    }

    /// The names of the columns, each padded to its column's width.
    fn header(&self) -> Vec<String> {
        let fields = self.schema.fields();
        let names = Vec::from_iter(
            fields
                .iter()
                .map(|field| printable(field.name()).into_owned()),
        );
        let name_widths = framed(fields, std::slice::from_ref(&names)).column_max_content_widths();
        let padded = names.iter().enumerate().map(|(index, name)| {
            let padding = " ".repeat(self.widths[index].saturating_sub(name_widths[index]).into());
            if fields[index].data_type().is_numeric() {
                padding + name
            } else {
                name.clone() + &padding
            }
        });
        padded.collect()
    }
}

/// A value as a table shows it. Line breaks stay, so that plans and definitions can be read.
pub fn shown(cell: Option<&str>) -> String {
    cell.unwrap_or("NULL")
        .trim_end_matches('\n')
        .split('\n')
        .map(printable)
        .collect::<Vec<_>>()
        .join("\n")
}

/// A table with a column for each of `fields`. The first of `lines` is the header, and cells past
/// the last field are left out.
pub fn framed(fields: &[FieldRef], lines: &[Vec<String>]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table
        .load_preset(BORDERS)
        .set_header(&lines[0][..fields.len()])
        .add_rows(lines[1..].iter().map(|row| &row[..fields.len()]));
    for (column, _) in table
        .column_iter_mut()
        .zip(fields)
        .filter(|(_, field)| field.data_type().is_numeric())
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

impl<W: Write> Printer for TablePrinter<W> {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()> {
        for start in (0..batch.num_rows()).step_by(PAGE_ROWS) {
            let rows = cells(&batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start)))?;
            let rows = rows
                .iter()
                .map(|row| row.iter().map(|cell| shown(cell.as_deref())).collect());
            let page: Vec<Vec<String>> = rows.collect();
            let widths = framed(self.schema.fields(), &page).column_max_content_widths();
            for (widest, width) in self.widths.iter_mut().zip(widths) {
                *widest = width.max(*widest);
            }
            serde_json::to_writer(&mut self.pages, &page)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        // Under the padded header, each page is a table with the same columns.
        let header = self.header();
        let fields = self.schema.fields();
        let frame = Vec::from_iter(framed(fields, std::slice::from_ref(&header)).lines());
        let (top, bottom) = frame.split_at(HEADER_LINES.min(frame.len()));
        writeln!(self.out, "{}", top.join("\n"))?;

        self.pages.rewind()?;
        let pages = serde_json::Deserializer::from_reader(BufReader::new(self.pages.get_mut()));
        for page in pages.into_iter::<Vec<Vec<String>>>() {
            let mut page = page?;
            page.insert(0, header.clone());
            let lines = Vec::from_iter(framed(fields, &page).lines());
            let rows = lines.get(HEADER_LINES..lines.len().saturating_sub(1));
            writeln!(self.out, "{}", rows.unwrap_or_default().join("\n"))?;
        }
        writeln!(self.out, "{}", bottom.join("\n"))?;
        self.out.flush()
    }
}
