//! Cuts CSV into cells. Quoting is strict: the usual lenient readers let one stray quote swallow
//! the rows after it.

use std::borrow::Cow;

use memchr::{memchr, memrchr2};
use tarn_common::{Error, Result};

use super::cells::{looks_like_value, trimmed};
use super::chunk::Chunk;
use super::dialect::Dialect;
use super::search::{Positions, length_before};

fn ends_cell(byte: u8, delimiter: u8) -> bool {
    byte == delimiter || byte == b'\n' || byte == b'\r'
}

/// Where the quoted text that starts at `from` ends, and whether it holds a doubled quote.
#[inline(always)]
fn closing_quote(bytes: &[u8], mut from: usize, quote: u8) -> Option<(usize, bool)> {
    let mut doubled = false;
    loop {
        from += length_before(&bytes[from..], [quote; 3]);
        bytes.get(from)?;
        if bytes.get(from + 1) != Some(&quote) {
            return Some((from, doubled));
        }
        (from, doubled) = (from + 2, true);
    }
}

/// `text`, in which all quotes come in pairs, with one of each pair.
fn with_single_quotes(mut text: &str, quote: u8) -> String {
    let mut single = String::with_capacity(text.len());
    loop {
        let length = length_before(text.as_bytes(), [quote; 3]);
        let Some(rest) = text.get(length + 2..) else {
            return single + text;
        };
        single += &text[..=length];
        text = rest;
    }
}

/// The length of the records at the start of `bytes` that are certainly whole.
pub fn whole_records(bytes: &[u8], dialect: &Dialect) -> usize {
    // A CR at the very end may be half of a CRLF.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let first_quote = memchr(dialect.quote, bytes).unwrap_or(bytes.len());
    let mut end = memrchr2(b'\n', b'\r', &bytes[..first_quote]).map_or(0, |offset| offset + 1);
    let mut from = first_quote;
    loop {
        let quote = from + length_before(&bytes[from..], [dialect.quote, b'\n', b'\r']);
        match bytes.get(quote) {
            None => return end,
            Some(b'\n' | b'\r') => {
                end = quote + 1;
                from = end;
                continue;
            }
            Some(_) => {}
        }

        // A quote opens quoted text only at the start of a cell. Skip such text, whose line breaks
        // end no record.
        let before = bytes[..quote]
            .iter()
            .rfind(|&&byte| byte != b' ' || dialect.delimiter == b' ');
        from = match before.is_none_or(|&byte| ends_cell(byte, dialect.delimiter)) {
            true if let Some((closing, _)) = closing_quote(bytes, quote + 1, dialect.quote) => {
                closing + 1
            }
            true => return end,
            false => quote + 1,
        };
    }
}

/// Appends the cells of the record at `offset`, and returns where the next one starts.
pub fn record<'a>(
    chunk: &'a Chunk,
    mut offset: usize,
    dialect: &Dialect,
    cells: &mut Vec<Cow<'a, str>>,
) -> Result<usize> {
    let text = chunk.text.as_str();
    let bytes = chunk.text.as_bytes();
    let delimiter = dialect.delimiter;
    let after_spaces = |from: usize| {
        from + bytes[from..]
            .iter()
            .take_while(|&&byte| byte == b' ' && delimiter != b' ')
            .count()
    };
    loop {
        let start = after_spaces(offset);
        if bytes.get(start) == Some(&dialect.quote) {
            let advice = ["a quote inside quoted text is written twice; \
                 if quotes are plain text here, pass quote => ''"];
            let (closing, doubled) =
                closing_quote(bytes, start + 1, dialect.quote).ok_or_else(|| {
                    chunk
                        .error(start, "a quote is never closed")
                        .with_help(advice)
                })?;
            offset = after_spaces(closing + 1);
            if bytes
                .get(offset)
                .is_some_and(|&byte| !ends_cell(byte, delimiter))
            {
                let message = format!(
                    "the quote that opens here closes on line {}, in the middle of a value",
                    chunk.line_at(closing)
                );
                return Err(chunk.error(start, message).with_help(advice));
            }
            let inner = &text[start + 1..closing];
            cells.push(if doubled {
                with_single_quotes(inner, dialect.quote).into()
            } else {
                inner.into()
            });
        } else {
            let end = start + length_before(&bytes[start..], [delimiter, b'\n', b'\r']);
            cells.push(
                if dialect.padded {
                    text[start..end].trim_end_matches(' ')
                } else {
                    &text[offset..end]
                }
                .into(),
            );
            offset = end;
        }
        match bytes.get(offset) {
            Some(&byte) if byte == delimiter => offset += 1,
            Some(b'\r') if bytes.get(offset + 1) == Some(&b'\n') => return Ok(offset + 2),
            Some(_) => return Ok(offset + 1),
            None => return Ok(offset),
        }
    }
}

/// Does what [`record`] does, for text that has neither quotes nor padding. `ends` are the positions
/// of its delimiters and line breaks from `offset` on.
#[inline(always)]
fn plain_record<'a>(
    text: &'a str,
    mut offset: usize,
    ends: &mut Positions,
    cells: &mut Vec<Cow<'a, str>>,
) -> usize {
    loop {
        let end = ends.next().unwrap_or(text.len());
        cells.push(text[offset..end].into());
        offset = end + 1;
        match text.as_bytes()[end..] {
            [b'\r', b'\n', ..] => return ends.next().unwrap_or(offset) + 1,
            [b'\r' | b'\n', ..] => return offset,
            [] => return end,
            _ => {}
        }
    }
}

pub fn is_blank(cell: &str) -> bool {
    trimmed(cell).is_empty()
}

/// The rows of a chunk, each with a cell for every name of the header.
pub struct Records<'a> {
    pub chunk: &'a Chunk,
    width: usize,
    cells: Vec<Cow<'a, str>>,
    /// Where each row starts.
    pub offsets: Vec<usize>,
    /// Where the first row starts that was left out for being equal to the header.
    pub repeated_header: Option<usize>,
}

impl<'a> Records<'a> {
    pub fn of(chunk: &'a Chunk, dialect: &Dialect) -> Result<Self> {
        let width = dialect.names.len();
        let mut next = 0;
        let mut cells = Vec::with_capacity(chunk.text.len() / 6);
        let mut offsets = Vec::new();
        let mut repeated_header = None;
        let bytes = chunk.text.as_bytes();
        let is_plain = !dialect.padded && memchr(dialect.quote, bytes).is_none();
        let header_start = dialect.header.first().and_then(|name| name.bytes().next());
        let mut ends = Positions::new(bytes, [dialect.delimiter, b'\n', b'\r']);
        while next < chunk.text.len() {
            let offset = next;
            let first = cells.len();
            next = if is_plain {
                plain_record(&chunk.text, offset, &mut ends, &mut cells)
            } else {
                record(chunk, offset, dialect, &mut cells)?
            };
            let row = &cells[first..];
            // Most rows have the header's width, and show by their first byte that they hold data.
            let start = bytes[offset];
            if row.len() == width
                && start.is_ascii_alphanumeric()
                && !row[0].is_empty()
                && Some(start) != header_start
                && start != dialect.quote
            {
                offsets.push(offset);
                continue;
            }

            // Files that were joined end to end repeat their header.
            let is_header = dialect.drops_repeated_header
                && row.len() >= width
                && row
                    .iter()
                    .zip(&dialect.header)
                    .all(|(cell, name)| cell.trim_start_matches('\u{feff}') == name);
            // A byte order mark shows beyond doubt that another file begins.
            if is_header && !chunk.text[offset..].starts_with('\u{feff}') {
                repeated_header.get_or_insert(offset);
            }
            // Programs quote an empty cell to tell its row from a blank line.
            let is_quoted = || row.len() == width && chunk.text.as_bytes()[offset] == dialect.quote;
            if (row.iter().all(|cell| is_blank(cell) || cell == "\u{1a}") && !is_quoted())
                || is_header
            {
                cells.truncate(first);
                continue;
            }
            if (row.len() < width && !dialect.null_padding)
                || row.iter().skip(width).any(|cell| !is_blank(cell))
            {
                return Err(ragged(chunk, offset, row.len(), width));
            }
            if row.len() != width {
                cells.resize(first + width, Cow::Borrowed(""));
            }
            offsets.push(offset);
        }

        // The file's last row may be a total, which only the user can confirm.
        if let Some(&last) = offsets.last().filter(|_| chunk.is_last) {
            let row = cells.len() - width;
            if dialect.total_row.is_none() && is_total(&cells[row..]) {
                return Err(chunk
                    .error(last, "the last row could be a total or a row of data")
                    .with_help(["read_csv('file', total_row => true) leaves it out, \
                     and total_row => false keeps it"]));
            }
            if dialect.total_row == Some(true) {
                cells.truncate(row);
                offsets.pop();
            }
        }
        Ok(Self {
            chunk,
            width,
            cells,
            offsets,
            repeated_header,
        })
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn column(&self, index: usize) -> impl ExactSizeIterator<Item = &str> {
        self.cells
            .chunks_exact(self.width)
            .map(move |row| &*row[index])
    }
}

/// Whether `row` is a word for a total and then only numbers.
fn is_total(row: &[Cow<str>]) -> bool {
    let filled: Vec<&str> = row
        .iter()
        .map(|cell| cell.trim())
        .filter(|cell| !cell.is_empty())
        .collect();
    let is_word = |cell: &str| {
        ["total", "totals", "grand total", "sum"]
            .iter()
            .any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word))
    };
    filled.len() > 1 && is_word(filled[0]) && filled[1..].iter().all(|cell| looks_like_value(cell))
}

/// The error for a row that has `found` cells in a file of `width` columns.
fn ragged(chunk: &Chunk, offset: usize, found: usize, width: usize) -> Error {
    let advice = match found < width {
        true => {
            "remove the line if it is a note; if rows leave out their last values, \
             pass null_padding => true"
        }
        false => {
            "a value that holds the delimiter needs quotes; \
             delimiter and skip say how the file is laid out"
        }
    };
    chunk
        .error(
            offset,
            format!("the row has {found} values, but the file has {width} columns"),
        )
        .with_help([advice])
}
