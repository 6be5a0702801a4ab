//! The REPL's table: fitted to the terminal, with types, and with only the ends of a long result.

use std::collections::VecDeque;
use std::io::{self, Write};

use comfy_table::{ColumnConstraint, ContentArrangement, Width};
use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::SchemaRef;
use tarn_engine::type_name;

use super::printer::Printer;
use super::table::{framed, shown};
use super::{cells, printable};

/// The narrowest that a column is wrapped to before others are left out instead.
const NARROWEST: u16 = 20;
/// What a column takes beside its text: a space on each side, and a border.
const FRAME: u16 = 3;
/// The most lines of a cell, in a result of several rows and columns.
const CELL_LINES: usize = 12;

/// How the REPL shows a table.
#[derive(Debug, Clone, Copy)]
pub struct Screen {
    pub width: u16,
    pub max_rows: usize,
    /// Whether each value gets a line of its own.
    pub expanded: bool,
}

type Row = Vec<Option<String>>;

/// Prints the REPL's table. It keeps only the first and the last rows, and counts all.
pub struct FittedPrinter<W> {
    out: W,
    screen: Screen,
    schema: SchemaRef,
    first: Vec<Row>,
    last: VecDeque<Row>,
    count: usize,
}

impl<W: Write> FittedPrinter<W> {
    pub fn new(schema: SchemaRef, screen: Screen, out: W) -> Self {
        Self {
            out,
            screen,
            schema,
            first: Vec::new(),
            last: VecDeque::new(),
            count: 0,
        }
    }

    fn left_out(&self) -> usize {
        self.count - self.first.len() - self.last.len()
    }

    /// Prints the rows as a table of the columns that fit, and returns how many those are.
    fn grid(&mut self) -> io::Result<usize> {
        let fields = self.schema.fields();

        // Lay out the header, the first rows, a row of dots for those left out, and the last rows.
        let header = fields.iter().map(|field| {
            format!(
                "{}\n{}",
                printable(field.name()),
                printable(&type_name(field.data_type()).to_lowercase())
            )
        });
        let gap = (self.left_out() > 0).then(|| vec![Some("·".into()); fields.len()]);
        let texts = |row: &Row| row.iter().map(|cell| shown(cell.as_deref())).collect();
        let lines: Vec<Vec<String>> = [header.collect()]
            .into_iter()
            .chain(self.first.iter().chain(&gap).chain(&self.last).map(texts))
            .collect();

        // Count the columns that fit at their narrowest. At least one is shown.
        let widths = framed(fields, &lines).column_max_content_widths();
        let least = widths.iter().map(|&width| width.min(NARROWEST) + FRAME);
        let mut room = self.screen.width.saturating_sub(1);
        let mut fitting: usize = 0;
        for width in least.clone() {
            if width > room {
                break;
            }
            room -= width;
            fitting += 1;
        }
        let fitting = fitting.max(1).min(fields.len());

        let mut table = framed(&fields[..fitting], &lines);
        table
            .set_width(self.screen.width)
            .set_content_arrangement(ContentArrangement::Dynamic);
        for (column, least) in table.column_iter_mut().zip(least) {
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(least - 1)));
        }

        // Cut tall cells, except in a result of a few rows, which may be a plan.
        for row in table.row_iter_mut().filter(|_| self.count > 3) {
            row.max_height(CELL_LINES);
        }
        writeln!(self.out, "{table}").map(|()| fitting)
    }

    /// Prints the rows in expanded form, with a line for each value.
    fn records(&mut self) -> io::Result<()> {
        let names: Vec<_> = self
            .schema
            .fields()
            .iter()
            .map(|field| printable(field.name()))
            .collect();
        let width = names
            .iter()
            .map(|name| name.chars().count())
            .max()
            .unwrap_or(0)
            .min(self.screen.width.into());
        let numbered = (1..)
            .zip(&self.first)
            .chain((self.count - self.last.len() + 1..).zip(&self.last));
        for (number, row) in numbered {
            writeln!(self.out, "─ row {number} ─")?;
            for (name, cell) in names.iter().zip(row) {
                writeln!(
                    self.out,
                    "{name:width$} │ {}",
                    shown(cell.as_deref()).replace('\n', &format!("\n{:width$} │ ", ""))
                )?;
            }
        }
        Ok(())
    }
}

impl<W: Write> Printer for FittedPrinter<W> {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let rows = batch.num_rows();
        let half = self.screen.max_rows / 2;
        let first = rows.min(self.screen.max_rows - half - self.first.len());
        let last = half.min(rows - first);
        self.first.extend(cells(&batch.slice(0, first))?);
        self.last.extend(cells(&batch.slice(rows - last, last))?);
        self.last.drain(..self.last.len().saturating_sub(half));
        self.count += rows;
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let columns = self.schema.fields().len();
        let fitting = if self.screen.expanded {
            self.records().map(|()| columns)
        } else {
            self.grid()
        }?;
        write!(
            self.out,
            "{} row{}",
            self.count,
            if self.count == 1 { "" } else { "s" }
        )?;
        if self.left_out() > 0 {
            write!(
                self.out,
                " ({} shown; \\rows shows more)",
                self.count - self.left_out()
            )?;
        }
        if fitting < columns {
            write!(
                self.out,
                ", {columns} columns ({fitting} shown; \\x shows all)"
            )?;
        }
        writeln!(self.out).and_then(|()| self.out.flush())
    }
}
