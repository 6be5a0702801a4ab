//! The syntax of JSON: where its records end, and its tokens.
//!
//! Records are objects on lines, one after another, or in one array. Numbers are left as they were
//! written, and a file may have `NaN` and `Infinity`, as Python writes them.

use std::borrow::Cow;

use hifijson::SliceLexer;
use hifijson::str::LexAlloc;
use tarn_common::Error;

use super::chunk::Chunk;
use super::search::{leading_digits, length_before};

pub const MAX_DEPTH: usize = 64;

/// Where the string whose content starts at `from` has its closing quote.
fn closing_quote(bytes: &[u8], mut from: usize) -> Option<usize> {
    loop {
        from += memchr::memchr2(b'"', b'\\', bytes.get(from..)?)?;
        if bytes[from] == b'"' {
            return Some(from);
        }
        from += 2;
    }
}

/// The length of the whole records at the start of `bytes`. Counts the arrays that open and close
/// around them.
pub fn whole_records(bytes: &[u8], open_arrays: &mut isize) -> usize {
    // In JSON Lines, a record ends wherever the next line opens another: no string holds a line
    // break, and inside a value there would be a comma.
    if *open_arrays == 0
        && bytes.trim_ascii_start().starts_with(b"{")
        && memchr::memmem::find(bytes, b"\n[").is_none()
        && let Some(line_end) = memchr::memmem::rfind(bytes, b"\n{")
        && bytes[..line_end].trim_ascii_end().ends_with(b"}")
    {
        return line_end + 1;
    }

    let mut at = 0;
    let mut depth = 0_usize;
    let mut end = 0;
    while let Some(&byte) = bytes.get(at) {
        match (byte, depth) {
            (b'"', _) => at = closing_quote(bytes, at + 1).unwrap_or(bytes.len()),
            (b'{', _) => depth += 1,
            (b'}', 1..) => depth -= 1,
            (b'[', 0) => *open_arrays += 1,
            (b']', 0) => *open_arrays -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 && matches!(byte, b'}' | b'[' | b']') {
            end = at;
        }
    }
    end
}

/// A position in JSON text. After a [`Fault`], it is that of the mistake.
pub struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    /// The bytes from here on.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// Skips space, and returns the byte after it.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.as_bytes().get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    /// Steps over `byte`, if it comes next.
    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Steps over what follows an item of an array or an object, and returns whether that `closes` it.
    /// A comma may follow the last item, since people leave it there.
    #[inline(always)]
    pub fn is_closed_by(&mut self, closes: u8) -> Result<bool, Fault> {
        let has_comma = self.take(b',');
        match self.take(closes) {
            false if !has_comma && closes == b']' => Err(Fault::Expected("a comma or ]")),
            false if !has_comma => Err(Fault::Expected("a comma or }")),
            is_closed => Ok(is_closed),
        }
    }

    /// Reads the string whose opening quote is here.
    #[inline(always)]
    pub fn string(&mut self) -> Result<Cow<'a, str>, Fault> {
        // Most strings have no escape. This also lets a tab pass, which people leave unescaped.
        let start = self.at + 1;
        let end = start + length_before(&self.rest()[1..], *b"\"\\\n");
        if self.text.as_bytes().get(end) != Some(&b'"') {
            return self.escaped_string();
        }
        self.at = end + 1;
        Ok(self.text[start..end].into())
    }

    /// An error is reported where the string starts, which may be many lines up.
    fn escaped_string(&mut self) -> Result<Cow<'a, str>, Fault> {
        let mut lexer = SliceLexer::new(&self.rest()[1..]);
        let text = lexer.str_string().map_err(Fault::Text)?;
        self.at = self.text.len() - lexer.as_slice().len();
        Ok(text)
    }

    /// Reads `null`, `true`, `false`, or anything that reads as a float.
    #[inline(always)]
    pub fn bare_word(&mut self) -> Result<&'a str, Fault> {
        let rest = self.rest();
        let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);

        // Most words are plain numbers, which need not be parsed to be known as such.
        let sign = usize::from(rest.first() == Some(&b'-'));
        let digits = leading_digits(&rest[sign..]);
        let mut length = sign + digits;
        if rest.get(length) == Some(&b'.') {
            length += 1 + leading_digits(&rest[length + 1..]);
        }
        let is_plain = digits > 0 && matches!(rest.get(length), Some(b',' | b'}' | b']'));
        if !is_plain {
            length += rest[length..]
                .iter()
                .take_while(|byte| is_in_word(byte))
                .count();
        }
        let word = &self.text[self.at..self.at + length];
        if !is_plain && !matches!(word, "null" | "true" | "false") && word.parse::<f64>().is_err() {
            return Err(Fault::Expected("a JSON value"));
        }
        self.at += length;
        Ok(word)
    }
}

/// Why the text at a [`Cursor`] cannot be read.
pub enum Fault {
    Expected(&'static str),
    Text(hifijson::str::Error),
    TooDeep,
    /// The text is JSON, but no table can hold it.
    Unfit(Error),
}

impl Fault {
    pub fn at(self, chunk: &Chunk, offset: usize) -> Error {
        let found = match chunk.text[offset..].lines().next() {
            Some(line) => format!("`{}`", line.chars().take(20).collect::<String>()),
            None => "the end of the file".into(),
        };
        let message = match self {
            Self::Expected(expected) => format!("expected {expected}, found {found}"),
            Self::Unfit(error) => error.message().into(),
            Self::Text(_) if closing_quote(chunk.text.as_bytes(), offset + 1).is_none() => {
                "a quote is never closed".into()
            }
            Self::Text(hifijson::str::Error::Control) => {
                "the text has a tab or a line break that is not escaped, \
             or a quote that is not closed"
                    .into()
            }
            Self::Text(_) => "the text has a bad escape, or a quote that is not closed".into(),
            Self::TooDeep => format!("the JSON nests past the limit of {MAX_DEPTH} levels"),
        };
        chunk.error(offset, message)
    }
}
