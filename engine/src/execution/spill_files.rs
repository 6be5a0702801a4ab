//! Temporary files that are open only while they are written or read. DataFusion's stay open, and
//! a repartition of skewed rows makes more of them than a process may have.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};
use tempfile::{NamedTempFile, TempPath};

const READ_BYTES: usize = 128 << 10;

/// Creates the files, in the system's temporary folder.
pub struct SpillFiles;

impl TempFileFactory for SpillFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let file = NamedTempFile::with_prefix("tarn-spill-")?;
        Ok(Arc::new(ClosedFile(file.into_temp_path())))
    }
}

/// The file is deleted when this is dropped.
struct ClosedFile(TempPath);

impl SpillFile for ClosedFile {
    fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn size(&self) -> Option<u64> {
        self.0.metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let read_part = async |mut file: File| {
            let mut part = Vec::with_capacity(READ_BYTES);
            (&mut file).take(READ_BYTES as u64).read_to_end(&mut part)?;
            Ok((!part.is_empty()).then(|| (Bytes::from(part), file)))
        };
        Ok(stream::try_unfold(File::open(&self.0)?, read_part).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let file = File::options().append(true).open(&self.0)?;
        Ok(Box::new(Writer(file)))
    }
}

struct Writer(File);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
