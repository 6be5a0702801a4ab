//! A text file as pieces of UTF-8 that end where a record does.

use std::io::{BufRead, BufReader, Read};

use tarn_common::{Error, Result};

use super::chunk::{Chunk, count_lines, decoded, to_chunk};
use super::dialect::Dialect;
use super::options::TextOptions;
use super::{csv, json};
use crate::files::DataFile;

/// Small enough that a chunk and its cells stay in the cache.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;

/// Reads a file one [`Chunk`] at a time.
pub struct Chunks {
    /// `None` after the end.
    reader: Option<Box<dyn BufRead + Send>>,
    dialect: Option<Dialect>,
    unread: Vec<u8>,
    line: usize,
    /// For JSON, how many arrays around the records are open.
    open_arrays: isize,
}

impl Chunks {
    pub fn open(file: &DataFile, options: &TextOptions, dialect: Option<&Dialect>) -> Result<Self> {
        let mut reader = decoded(file, options)?;
        let (skip, line) =
            dialect.map_or((0, 1), |dialect| (dialect.data_offset, dialect.data_line));
        std::io::copy(&mut reader.by_ref().take(skip as u64), &mut std::io::sink())?;
        Ok(Self {
            reader: Some(Box::new(BufReader::new(reader))),
            dialect: dialect.cloned(),
            unread: Vec::new(),
            line,
            open_arrays: 0,
        })
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        let end = loop {
            let Some(reader) = &mut self.reader else {
                let cut_short = Error::new(format!(
                    "line {}: the JSON array is not closed; the file may be cut short",
                    self.line
                ));
                return if self.open_arrays > 0 {
                    Err(cut_short)
                } else {
                    Ok(None)
                };
            };

            // Read on until there is a whole record. The buffer doubles while a long one lasts.
            let wanted = CHUNK_BYTES.max(self.unread.len());
            self.unread.reserve(wanted);
            reader.take(wanted as u64).read_to_end(&mut self.unread)?;
            let at_end = reader.fill_buf()?.is_empty();
            let end = match &self.dialect {
                Some(dialect) => csv::whole_records(&self.unread, dialect),
                None => json::whole_records(&self.unread, &mut self.open_arrays),
            };
            if at_end {
                self.reader = None;
                break self.unread.len();
            }
            if end > 0 {
                break end;
            }
            if self.unread.len() > MAX_RECORD_BYTES {
                let limit = MAX_RECORD_BYTES >> 20;
                return Err(Error::new(format!(
                    "line {}: the record is past the limit of {limit} MiB; \
                     a quote may not be closed",
                    self.line
                )));
            }
        };

        // Keep the incomplete record at the end for the next chunk.
        let rest = self.unread.split_off(end);
        let bytes = std::mem::replace(&mut self.unread, rest);
        let first_line = self.line;
        self.line += count_lines(&bytes);
        Ok(Some(Chunk {
            is_last: self.reader.is_none(),
            ..to_chunk(bytes, first_line)?
        }))
    }
}
