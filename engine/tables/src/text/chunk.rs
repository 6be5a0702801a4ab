//! A piece of a text file that holds whole records.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tarn_common::{Error, Result};

use super::options::TextOptions;
use crate::files::DataFile;

/// Whole records of a file, as UTF-8.
pub struct Chunk {
    pub text: String,
    /// The line of the file that it starts on.
    pub first_line: usize,
    /// Whether the file ends with it.
    pub is_last: bool,
}

impl Chunk {
    pub fn line_at(&self, offset: usize) -> usize {
        self.first_line + count_lines(&self.text.as_bytes()[..offset])
    }

    pub fn error(&self, offset: usize, message: impl std::fmt::Display) -> Error {
        Error::new(format!("line {}: {message}", self.line_at(offset)))
    }
}

/// Counts the line ends in `bytes`. A CR counts only if there is no LF.
pub fn count_lines(bytes: &[u8]) -> usize {
    match memchr::memchr_iter(b'\n', bytes).count() {
        0 => memchr::memchr_iter(b'\r', bytes).count(),
        count => count,
    }
}

/// The file's content, decoded to UTF-8 from the encoding that its byte order mark or the options
/// name. Otherwise the bytes pass through unchecked.
pub fn decoded(file: &DataFile, options: &TextOptions) -> Result<impl Read + Send + use<>> {
    let encoding = options
        .encoding
        .as_ref()
        .and_then(|name| Encoding::for_label(name.as_bytes()))
        .filter(|&encoding| encoding != UTF_8);
    let bytes = file.open()?;
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(true)
        .build(bytes))
}

/// Checks that `bytes`, which start on `first_line`, are text.
pub fn to_chunk(bytes: Vec<u8>, first_line: usize) -> Result<Chunk> {
    let refuse = |bytes: &[u8], offset: usize, example: &str| {
        Error::new(format!(
            "line {}: the text is not in the UTF-8 encoding",
            first_line + count_lines(&bytes[..offset])
        ))
        .with_help([format!(
            "name its encoding, as in read_csv('file', encoding => '{example}')"
        )])
    };
    if let Some(offset) = memchr::memchr(0, &bytes) {
        return Err(refuse(&bytes, offset, "utf-16le"));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        refuse(
            error.as_bytes(),
            error.utf8_error().valid_up_to(),
            "windows-1252",
        )
    })?;
    Ok(Chunk {
        text,
        first_line,
        is_last: false,
    })
}
