//! The four formats of results.

mod fitted;
mod json;
mod lines;
mod printer;
mod table;
mod text;

use std::io::{self, IsTerminal, Write};

use tarn_engine::arrow::datatypes::SchemaRef;

pub use self::fitted::Screen;
use self::printer::Printer;
pub use self::text::{cells, printable};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

/// The printer of one result. A table is fitted to `screen`, if there is one.
pub fn printer(
    format: OutputFormat,
    screen: Option<Screen>,
    schema: SchemaRef,
    out: impl Write + 'static,
) -> io::Result<Box<dyn Printer>> {
    Ok(match format {
        OutputFormat::Table if let Some(screen) = screen => {
            Box::new(fitted::FittedPrinter::new(schema, screen, out))
        }
        OutputFormat::Table => Box::new(table::TablePrinter::new(schema, out)),
        OutputFormat::Csv => Box::new(lines::LinePrinter::csv(
            &schema,
            out,
            io::stdout().is_terminal(),
        )?),
        OutputFormat::Markdown => Box::new(lines::LinePrinter::markdown(&schema, out)?),
        OutputFormat::Json => Box::new(json::JsonPrinter::new(&schema, out)),
    })
}
