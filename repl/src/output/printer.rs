//! What every format implements.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::SchemaRef;
use tarn_engine::arrow::util::display::{ArrayFormatter, FormatOptions};

/// Prints one result as its batches come.
pub trait Printer {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}
