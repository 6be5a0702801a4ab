//! A table with borders, for people.

use std::io::{self, Write};

use comfy_table::CellAlignment;
use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::{FieldRef, SchemaRef};

use super::printer::Printer;
use super::{cells, printable};

/// Lines between the columns and under the header, and none between the rows.
const BORDERS: &str = "││──├─┼┤│    ┬┴┌┐└┘";

/// Prints a whole result as a table. It holds all rows until the end, to size the columns.
pub struct TablePrinter<W> {
    out: W,
    schema: SchemaRef,
    rows: Vec<Vec<Option<String>>>,
}

impl<W: Write> TablePrinter<W> {
    pub fn new(schema: SchemaRef, out: W) -> Self {
        Self {
            out,
            schema,
            rows: Vec::new(),
        }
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
        cells(batch).map(|rows| self.rows.extend(rows))
    }

    fn finish(&mut self) -> io::Result<()> {
        let header = self
            .schema
            .fields()
            .iter()
            .map(|field| printable(field.name()).into_owned())
            .collect();
        let rows = self
            .rows
            .drain(..)
            .map(|row| row.iter().map(|cell| shown(cell.as_deref())).collect());
        writeln!(
            self.out,
            "{}",
            framed(
                self.schema.fields(),
                &[header].into_iter().chain(rows).collect::<Vec<_>>()
            )
        )?;
        self.out.flush()
    }
}
