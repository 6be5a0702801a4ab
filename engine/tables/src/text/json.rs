//! Cuts JSON into records: objects on lines, one after another, or in one array.
//!
//! hifijson reads the syntax. It leaves numbers as they were written, and lets a file have `NaN`
//! and `Infinity`, as Python writes them.

use std::borrow::Cow;

use hifijson::str::LexAlloc;
use hifijson::token::Lex;
use hifijson::{Expect, Read, SliceLexer, Write};
use tarn_common::{Error, Result};

use super::chunk::{Chunk, count_lines};

const MAX_DEPTH: usize = 64;

/// A parsed value, which borrows its text from the chunk where it can.
#[derive(Debug)]
pub enum JsonValue<'a> {
    Null,
    /// A number, `true` or `false`.
    Bare(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<JsonValue<'a>>),
    Object(Vec<(Cow<'a, str>, JsonValue<'a>)>),
}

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

/// The objects of a chunk, each with its line.
pub fn records(chunk: &Chunk) -> Result<Vec<(usize, JsonValue<'_>)>> {
    let bytes = chunk.text.as_bytes();
    let mut lexer = SliceLexer::new(bytes);
    let offset = |lexer: &SliceLexer| bytes.len() - lexer.as_slice().len();
    let mut records = Vec::new();
    let mut line = chunk.first_line;
    let mut counted = 0;
    while let Some(next) = lexer.ws_peek() {
        match next {
            // A chunk may start or end anywhere in the array around the records.
            b'[' | b',' | b']' => drop(lexer.take_next()),
            // Files that were joined end to end repeat their byte order mark.
            _ if lexer.strip_prefix("\u{feff}".as_bytes()) => {}
            _ => {
                line += count_lines(&bytes[counted..offset(&lexer)]);
                counted = offset(&lexer);
                let record = if next == b'{' {
                    value(next, &mut lexer, 0)
                } else {
                    Err(Fault::Expected("a JSON object"))
                };
                records.push((
                    line,
                    record.map_err(|fault| fault.at(chunk, offset(&lexer)))?,
                ));
            }
        }
    }
    Ok(records)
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
        b'{' => {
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
            Ok(JsonValue::Object(members))
        }
        _ => bare_word(lexer),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let chunk = Chunk {
            text: text.into(),
            first_line: 1,
            is_last: true,
        };
        records(&chunk)
            .map(|records| format!("{records:?}"))
            .map_err(|error| error.message().into())
    }

    #[test]
    fn numbers_keep_their_digits() {
        let read = read(r#"{"a": [1.10, 12345678901234567890123, NaN, -Infinity]}"#).unwrap();
        for number in ["1.10", "12345678901234567890123", "NaN", "-Infinity"] {
            assert!(read.contains(&format!("Bare({number:?})")), "{read}");
        }
    }

    #[test]
    fn an_empty_string_and_a_raw_tab_are_read() {
        assert_eq!(read("{\"\": \"a\tb\"}"), read(r#"{"": "a\tb"}"#));
        assert!(read(r#"{"": ""}"#).is_ok());
    }

    #[test]
    fn a_comma_after_the_last_item_changes_nothing() {
        assert_eq!(
            read(r#"[{"a": [1, ], "b": "\u00e9",},]"#),
            read(r#"{"a": [1], "b": "é"}"#)
        );
        for stray in [r#"{"a": [1,,]}"#, r#"{"a": [,]}"#, "{,}"] {
            assert!(read(stray).is_err(), "{stray}");
        }
    }

    #[test]
    fn an_error_names_its_line_and_what_is_there() {
        assert_eq!(
            read("{}\n{\"a\" 1}").unwrap_err(),
            "line 2: expected a colon, found `1}`"
        );
        assert_eq!(
            read("{\"a\": 1 2}").unwrap_err(),
            "line 1: expected a comma or }, found `2}`"
        );
        assert_eq!(
            read("{\"a\": oops}").unwrap_err(),
            "line 1: expected a JSON value, found `oops}`"
        );
        assert_eq!(
            read("{\"a\": \"x}\n").unwrap_err(),
            "line 1: a quote is never closed"
        );
    }
}
