//! Cuts JSON into records: objects on lines, one after another, or in one array.
//!
//! hifijson reads the syntax. It leaves numbers as they were written, and lets a file have `NaN`
//! and `Infinity`, as Python writes them.

use std::borrow::Cow;

use hifijson::str::LexAlloc;
use hifijson::token::Lex;
use hifijson::{Expect, SliceLexer, Write};
use tarn_common::{Error, Result};

use super::chunk::Chunk;

const MAX_DEPTH: usize = 64;

/// A parsed value, which borrows its text from the chunk where it can.
#[derive(Debug)]
pub enum JsonValue<'a> {
    Null,
    /// A number, `true` or `false`.
    Bare(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<JsonValue<'a>>),
    Object(Members<'a>),
}

pub type Members<'a> = Vec<(Cow<'a, str>, JsonValue<'a>)>;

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

/// The members of the record at `offset`, and its end.
pub fn record(chunk: &Chunk, offset: usize) -> Result<(Members<'_>, usize)> {
    let bytes = chunk.text.as_bytes();
    let mut lexer = SliceLexer::new(&bytes[offset..]);
    let record = match bytes[offset] {
        b'{' => object(&mut lexer, 0),
        _ => Err(Fault::Expected("a JSON object")),
    };
    let end = bytes.len() - lexer.as_slice().len();
    Ok((record.map_err(|fault| fault.at(chunk, end))?, end))
}

/// The value of a record's member, unless it has a mistake.
pub fn value_at<'a>(lexer: &mut SliceLexer<'a>) -> Option<JsonValue<'a>> {
    value(lexer.ws_peek()?, lexer, 1).ok()
}

/// The value that starts with the byte `next`.
fn value<'a>(next: u8, lexer: &mut SliceLexer<'a>, depth: usize) -> Result<JsonValue<'a>, Fault> {
    if depth > MAX_DEPTH {
        return Err(Fault::TooDeep);
    }
    match next {
        b'"' => string(next, lexer).map(JsonValue::Text),
        b'[' => {
            let mut items = Vec::new();
            let read = open(lexer, "a JSON value")?.seq(b']', peek, |next, lexer| {
                value(next, lexer, depth + 1).map(|item| items.push(item))
            });
            read.map_err(|fault| fault.or_expected("a comma or ]"))?;
            Ok(JsonValue::Array(items))
        }
        b'{' => object(lexer, depth).map(JsonValue::Object),
        _ => bare_word(lexer),
    }
}

fn object<'a>(lexer: &mut SliceLexer<'a>, depth: usize) -> Result<Members<'a>, Fault> {
    let mut members = Vec::new();
    let read = open(lexer, "text in double quotes")?.seq(b'}', peek, |next, lexer| {
        let key = string(next, lexer)?;
        lexer
            .expect(Lex::ws_peek, b':')
            .ok_or(Fault::Expected("a colon"))?;
        let next = lexer.ws_peek().ok_or(Fault::Expected("a JSON value"))?;
        members.push((key, value(next, lexer, depth + 1)?));
        Ok(())
    });
    read.map_err(|fault: Fault| fault.or_expected("a comma or }"))?;
    Ok(members)
}

/// Steps over an opening bracket. A comma may follow the last item, but cannot stand for the first.
fn open<'l, 'a>(
    lexer: &'l mut SliceLexer<'a>,
    item: &'static str,
) -> Result<&'l mut SliceLexer<'a>, Fault> {
    match lexer.discarded().ws_peek() {
        None | Some(b',') => Err(Fault::Expected(item)),
        Some(_) => Ok(lexer),
    }
}

/// The next byte that is neither space nor a comma after the last item, which people leave there.
fn peek(lexer: &mut SliceLexer) -> Option<u8> {
    let next = lexer.ws_peek()?;
    if next == b','
        && matches!(
            lexer.as_slice()[1..].trim_ascii_start().first(),
            Some(b']' | b'}')
        )
    {
        return lexer.discarded().ws_peek();
    }
    Some(next)
}

fn string<'a>(next: u8, lexer: &mut SliceLexer<'a>) -> Result<Cow<'a, str>, Fault> {
    if next != b'"' {
        return Err(Fault::Expected("text in double quotes"));
    }
    let start = lexer.as_slice();

    // Most strings have no escape, and memchr finds their end faster than the lexer does. It also
    // lets a tab pass, which people leave unescaped.
    if let Some(length) = memchr::memchr3(b'"', b'\\', b'\n', &start[1..])
        && start[1 + length] == b'"'
        && let Ok(plain) = std::str::from_utf8(&start[1..=length])
    {
        *lexer = SliceLexer::new(&start[length + 2..]);
        return Ok(plain.into());
    }

    // An error is reported where the string starts, which may be many lines up.
    lexer.discarded().str_string().map_err(|error| {
        *lexer = SliceLexer::new(start);
        Fault::Text(error)
    })
}

/// `null`, `true`, `false`, or anything that reads as a float.
fn bare_word<'a>(lexer: &mut SliceLexer<'a>) -> Result<JsonValue<'a>, Fault> {
    let start = lexer.as_slice();
    let mut word: &[u8] = &[];
    lexer.write_until(&mut word, |byte| {
        !byte.is_ascii_alphanumeric() && !b"+-.".contains(&byte)
    });
    match std::str::from_utf8(word) {
        Ok("null") => Ok(JsonValue::Null),
        Ok(word) if matches!(word, "true" | "false") || word.parse::<f64>().is_ok() => {
            Ok(JsonValue::Bare(word))
        }
        _ => {
            *lexer = SliceLexer::new(start);
            Err(Fault::Expected("a JSON value"))
        }
    }
}

/// Why the text where the lexer stands is not JSON.
enum Fault {
    Expected(&'static str),
    /// An array or an object does not go on as it must. The caller knows which of the two it is,
    /// and says so with `or_expected`.
    Unclosed,
    Text(hifijson::str::Error),
    TooDeep,
}

impl From<Expect> for Fault {
    fn from(expected: Expect) -> Self {
        match expected {
            Expect::Value => Self::Expected("a JSON value"),
            _ => Self::Unclosed,
        }
    }
}

impl Fault {
    fn or_expected(self, expected: &'static str) -> Self {
        if matches!(self, Self::Unclosed) {
            Self::Expected(expected)
        } else {
            self
        }
    }

    fn at(self, chunk: &Chunk, offset: usize) -> Error {
        let found = match chunk.text[offset..].lines().next() {
            Some(line) => format!("`{}`", line.chars().take(20).collect::<String>()),
            None => "the end of the file".into(),
        };
        let message = match self {
            Self::Expected(expected) => format!("expected {expected}, found {found}"),
            Self::Unclosed => format!("expected a closing bracket, found {found}"),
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
