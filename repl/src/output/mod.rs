//! The four formats of results.

mod fitted;
mod json;
mod lines;
mod printer;
mod table;
mod text;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::SchemaRef;
use tarn_engine::arrow::util::display::{ArrayFormatter, FormatOptions};

pub use self::fitted::Screen;
use self::printer::Printer;
pub use self::text::{cells, printable};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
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
