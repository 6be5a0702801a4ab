//! Cuts JSON into records: objects on lines, one after another, or in one array.
//!
//! Numbers stay as they were written, which a reader that goes through floats cannot offer.

use std::borrow::Cow;

use tarn_common::{Error, Result};

use super::chunks::Chunk;

const MAX_DEPTH: usize = 64;

#[derive(Debug)]
pub enum Json<'a> {
    Null,
    /// A number, `true` or `false`.
    Bare(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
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
    let (mut at, mut depth, mut end) = (0, 0_usize, 0);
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
pub fn records(chunk: &Chunk) -> Result<Vec<(usize, Json<'_>)>> {
    let (mut parser, mut records) = (Parser { chunk, at: 0 }, Vec::new());
    let (mut line, mut counted) = (chunk.first_line, 0);
    while let Some(byte) = parser.peek() {
        match byte {
            b'[' | b',' | b']' => parser.at += 1,
            // Files that were joined end to end repeat their byte order mark.
            _ if chunk.text[parser.at..].starts_with('\u{feff}') => parser.at += 3,
            b'{' => {
                line += super::chunks::count_lines(
                    &chunk.text.as_bytes()[std::mem::replace(&mut counted, parser.at)..parser.at],
                );
                records.push((line, parser.value(0)?));
            }
            _ => return Err(parser.expected("a JSON object")),
        }
    }
    Ok(records)
}

struct Parser<'a> {
    chunk: &'a Chunk,
    at: usize,
}

impl<'a> Parser<'a> {
    /// The next byte that is not space.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.chunk.text.as_bytes();
        self.at += bytes[self.at..]
            .iter()
            .take_while(|byte| byte.is_ascii_whitespace())
            .count();
        bytes.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expected(&self, what: &str) -> Error {
        let found = self.chunk.text[self.at..]
            .lines()
            .next()
            .map_or("the end of the file".into(), |line| {
                format!("`{}`", line.chars().take(20).collect::<String>())
            });
        self.chunk
            .error(self.at, format!("expected {what}, found {found}"))
    }

    fn value(&mut self, depth: usize) -> Result<Json<'a>> {
        if depth > MAX_DEPTH {
            return Err(self.chunk.error(
                self.at,
                format!("the JSON nests past the limit of {MAX_DEPTH} levels"),
            ));
        }
        if self.take(b'[') {
            return self
                .items(b']', |parser| parser.value(depth + 1))
                .map(Json::Array);
        }
        if self.take(b'{') {
            let member = |parser: &mut Self| {
                let key = parser.string()?;
                if parser.take(b':') {
                    Ok((key, parser.value(depth + 1)?))
                } else {
                    Err(parser.expected("a colon"))
                }
            };
            return self.items(b'}', member).map(Json::Object);
        }
        if self.peek() == Some(b'"') {
            return self.string().map(Json::Text);
        }
        let rest = &self.chunk.text[self.at..];
        let word = &rest[..rest
            .bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
            .count()];
        if !matches!(word, "null" | "true" | "false") && word.parse::<f64>().is_err() {
            return Err(self.expected("a JSON value"));
        }
        self.at += word.len();
        Ok(if word == "null" {
            Json::Null
        } else {
            Json::Bare(word)
        })
    }

    fn items<T>(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            items.push(item(self)?);
            if !self.take(b',') && self.peek() != Some(close) {
                return Err(self.expected(&format!("a comma or {}", char::from(close))));
            }
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("text in double quotes"));
        }
        let (text, start) = (&self.chunk.text, self.at);
        let closing = closing_quote(text.as_bytes(), start + 1)
            .ok_or_else(|| self.chunk.error(start, "a quote is never closed"))?;
        self.at = closing + 1;
        match &text[start + 1..closing] {
            plain if memchr::memchr2(b'\\', b'\n', plain.as_bytes()).is_none() => Ok(plain.into()),
            _ => serde_json::from_str(&text[start..=closing])
                .map(Cow::Owned)
                .map_err(|_| {
                    self.chunk.error(
                        start,
                        "the text has a bad escape, or a quote that is not closed",
                    )
                }),
        }
    }
}
