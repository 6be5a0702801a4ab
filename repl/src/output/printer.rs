//! What every format implements.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::SchemaRef;
use tarn_engine::arrow::util::display::{ArrayFormatter, FormatOptions};

/// Prints one result as its batches come.
pub trait Printer {
    /// Takes the next batch.
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()>;
    /// Prints whatever was held back, and flushes.
    fn finish(&mut self) -> io::Result<()>;
}
