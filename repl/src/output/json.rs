//! JSON: a result is one line, an array of objects.

use std::io::{self, Write};

use tarn_engine::JsonRows;
use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::Schema;

use super::printer::Printer;

/// Prints rows as they come. The opening bracket waits for the first batch.
pub struct JsonPrinter<W> {
    out: W,
    rows: JsonRows,
    unwritten: Vec<u8>,
}

impl<W: Write> JsonPrinter<W> {
    pub fn new(schema: &Schema, out: W) -> Self {
        Self {
            out,
            rows: JsonRows::objects(schema),
            unwritten: b"[".into(),
        }
    }
}

impl<W: Write> Printer for JsonPrinter<W> {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.rows
            .write(batch, &mut self.unwritten)
            .map_err(io::Error::other)?;
        self.out.write_all(self.unwritten.drain(..).as_slice())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.unwritten.extend(b"]\n");
        self.out
            .write_all(&self.unwritten)
            .and_then(|()| self.out.flush())
    }
}
