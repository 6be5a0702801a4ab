//! What every format implements.

use std::io;

use tarn_engine::arrow::array::RecordBatch;

/// Prints one result as its batches come.
pub trait Printer {
    /// Takes the next batch.
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()>;
    /// Prints whatever was held back, and flushes.
    fn finish(&mut self) -> io::Result<()>;
}
