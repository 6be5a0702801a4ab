//! The records of a chunk of JSON, by column.
//!
//! Most records have the keys of the one before, and plain values. Those are read without the
//! general parser in `json`, which takes every other record and reports every mistake.

use std::borrow::Cow;

use foldhash::HashMap;
use hifijson::SliceLexer;
use tarn_common::{Error, Result, same_name};

use super::chunk::Chunk;
use super::json::{JsonValue, record, value_at};
use super::search::{leading_digits, length_before};

/// The most distinct keys of JSON objects at one path in the records.
pub const MAX_KEYS: usize = 10_000;

/// How many columns in a row a usual record may leave out.
const MAX_SKIPPED: usize = 8;

pub fn too_many_keys() -> Error {
    Error::new(format!(
        "there are more columns than the limit of {MAX_KEYS}"
    ))
}

pub fn repeated_key(name: &str) -> Error {
    Error::new(format!("an object has the key `{name}` twice"))
}

/// The values under one key of the records.
pub struct JsonColumn<'a> {
    pub name: String,
    /// The name between quotes, if that is how JSON writes it.
    key: Option<Key>,
    /// Each value, with the number of its record. Empty unless the column is wanted.
    pub values: Vec<(u32, JsonValue<'a>)>,
    is_wanted: bool,
    /// The number of records up to the last that had this key.
    records: u32,
}

/// A key with its quotes.
struct Key {
    text: String,
    /// Its first 16 bytes as a number, and the bits of that which they fill.
    start: u128,
    mask: u128,
}

impl Key {
    fn new(name: &str) -> Self {
        let text = format!("\"{name}\"");
        let mut start = [0; 16];
        start
            .iter_mut()
            .zip(text.bytes())
            .for_each(|(slot, byte)| *slot = byte);
        Self {
            start: u128::from_le_bytes(start),
            mask: u128::MAX >> (8 * 16_usize.saturating_sub(text.len())),
            text,
        }
    }

    /// Its length, if `bytes` start with it. A short key takes no call of `memcmp`.
    #[inline]
    fn length_in(&self, bytes: &[u8]) -> Option<usize> {
        let is_there = match bytes.first_chunk() {
            Some(&start) if self.text.len() <= 16 => {
                u128::from_le_bytes(start) & self.mask == self.start
            }
            _ => bytes.starts_with(self.text.as_bytes()),
        };
        is_there.then_some(self.text.len())
    }
}

pub struct JsonColumns<'a> {
    pub chunk: &'a Chunk,
    /// In the order in which their keys first came.
    pub columns: Vec<JsonColumn<'a>>,
    /// Where each record starts.
    pub offsets: Vec<usize>,
    /// The column of each spelling of a key.
    indices: HashMap<Cow<'a, str>, usize>,
}

impl<'a> JsonColumns<'a> {
    /// Reads `chunk`, and keeps the values of the columns that are `wanted`.
    pub fn of(chunk: &'a Chunk, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut all = Self {
            chunk,
            columns: Vec::new(),
            offsets: Vec::new(),
            indices: HashMap::default(),
        };
        let bytes = chunk.text.as_bytes();
        let mut at = 0;
        while let Some(next) = bytes.get(at) {
            match next {
                // A chunk may start or end anywhere in the array around the records.
                b' ' | b'\t' | b'\r' | b'\n' | b'[' | b',' | b']' => at += 1,
                // Files that were joined end to end repeat their byte order mark.
                0xef if chunk.text[at..].starts_with('\u{feff}') => at += '\u{feff}'.len_utf8(),
                _ => {
                    all.offsets.push(at);
                    let mut passed = 0;
                    at = match all.add_usual(at, &mut passed) {
                        Some(end) => end,
                        None => {
                            all.take_back(passed);
                            all.add_any(at, wanted)?
                        }
                    };
                }
            }
        }
        Ok(all)
    }

    /// Adds the record at `at` and returns its end, if its keys are known and come in their order.
    /// Counts the columns that it has `passed`.
    fn add_usual(&mut self, at: usize, passed: &mut usize) -> Option<usize> {
        let text = self.chunk.text.as_str();
        let bytes = text.as_bytes();
        let records = self.offsets.len() as u32;
        let mut columns = self.columns.iter_mut();
        let mut at = after(bytes, at, b'{')?;
        loop {
            let rest = &bytes[at..];
            let (column, length) = columns.by_ref().take(MAX_SKIPPED + 1).find_map(|column| {
                *passed += 1;
                let length = column.key.as_ref()?.length_in(rest)?;
                Some((column, length))
            })?;
            let start = after(bytes, at + length, b':')?;
            let end = match plain_value_end(bytes, start) {
                Some(end) if !column.is_wanted => {
                    column.records = records;
                    end
                }
                Some(end) if bytes[start] == b'"' => {
                    column.add(records, JsonValue::Text(text[start + 1..end - 1].into()));
                    end
                }
                Some(end) => {
                    column.add(records, JsonValue::Bare(&text[start..end]));
                    end
                }
                None => {
                    let mut lexer = SliceLexer::new(&bytes[start..]);
                    column.add(records, value_at(&mut lexer)?);
                    bytes.len() - lexer.as_slice().len()
                }
            };
            at = skip_space(bytes, end);
            match bytes.get(at)? {
                b',' => at = skip_space(bytes, at + 1),
                b'}' => return Some(at + 1),
                _ => return None,
            }
        }
    }

    /// Removes what [`Self::add_usual`] added to the columns that it `passed`, before it gave up.
    fn take_back(&mut self, passed: usize) {
        let records = self.offsets.len() as u32;
        for column in self.columns[..passed]
            .iter_mut()
            .filter(|column| column.records == records)
        {
            column.values.pop();
            column.records = 0;
        }
    }

    /// Adds any record, and returns its end.
    fn add_any(&mut self, at: usize, wanted: &dyn Fn(&str) -> bool) -> Result<usize> {
        let records = self.offsets.len() as u32;
        let (members, end) = record(self.chunk, at)?;
        for (key, value) in members {
            let name = key.trim();
            let count = self.columns.len();
            let search = || {
                self.columns
                    .iter()
                    .position(|column| same_name(&column.name, name))
            };
            let known = self.indices.get(&key).copied().or_else(search);
            let index = known.unwrap_or(count);
            let mistake = match known {
                Some(_) if self.columns[index].records == records => {
                    Some(repeated_key(&self.columns[index].name))
                }
                None if count == MAX_KEYS => Some(too_many_keys()),
                _ => None,
            };
            if let Some(error) = mistake {
                return Err(self.chunk.error(at, error.message()));
            }
            if known.is_none() {
                self.columns.push(JsonColumn {
                    name: name.into(),
                    key: (!key.contains(['"', '\\', '\n'])).then(|| Key::new(&key)),
                    values: Vec::with_capacity(if at == 0 && wanted(name) {
                        self.chunk.text.len() / end
                    } else {
                        0
                    }),
                    is_wanted: wanted(name),
                    records: 0,
                });
            }
            self.columns[index].add(records, value);
            self.indices.entry(key).or_insert(index);
        }
        Ok(end)
    }

    /// The value of the column `name` in each record.
    pub fn values(&self, name: &str) -> Vec<Option<&JsonValue<'a>>> {
        let mut values = vec![None; self.offsets.len()];
        let column = self
            .columns
            .iter()
            .find(|column| same_name(&column.name, name));
        for (record, value) in column.iter().flat_map(|column| &column.values) {
            values[*record as usize] = Some(value);
        }
        values
    }
}

impl<'a> JsonColumn<'a> {
    /// Adds the value of the last of `records`.
    #[inline]
    fn add(&mut self, records: u32, value: JsonValue<'a>) {
        self.records = records;
        if self.is_wanted {
            self.values.push((records - 1, value));
        }
    }
}

#[inline]
fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes
        .get(at)
        .is_some_and(|&byte| byte <= b' ' && b" \t\r\n".contains(&byte))
    {
        at += 1;
    }
    at
}

/// The position after `expected` and the space around it, if it comes next.
#[inline]
fn after(bytes: &[u8], at: usize, expected: u8) -> Option<usize> {
    let at = skip_space(bytes, at);
    (bytes.get(at) == Some(&expected)).then(|| skip_space(bytes, at + 1))
}

/// The end of the value at `at`, if it is text without escapes or a plain number.
#[inline(always)]
fn plain_value_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at)? {
        b'"' => {
            let end = at + 1 + length_before(&bytes[at + 1..], *b"\"\\\n");
            (bytes.get(end) == Some(&b'"')).then_some(end + 1)
        }
        b'0'..=b'9' => {
            let mut end = at + leading_digits(&bytes[at..]);
            if bytes.get(end) == Some(&b'.') {
                end += 1 + leading_digits(&bytes[end + 1..]);
            }
            matches!(bytes.get(end), Some(b',' | b'}')).then_some(end)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(text: &str) -> Chunk {
        Chunk {
            text: text.into(),
            first_line: 1,
            is_last: true,
        }
    }

    /// Each record's values for `a` and `b`.
    fn read(text: &str) -> Result<Vec<String>, String> {
        let chunk = chunk(text);
        let all = JsonColumns::of(&chunk, &|_| true).map_err(|error| error.message().to_owned())?;
        let rows = all.values("a").into_iter().zip(all.values("b"));
        Ok(rows.map(|row| format!("{row:?}")).collect())
    }

    #[test]
    fn a_record_is_read_alike_whether_its_keys_are_known_or_not() {
        let values = [
            "1",
            "1.",
            "-2.5e3",
            "1x",
            "\"\"",
            "\"é\\n\"",
            "\"x",
            "null",
            "[1,]",
            "{\"a\":2}",
            "",
        ];
        let forms = [
            "{\"a\":#,\"b\":#}",
            "{ \"b\" : # , \"A\" : # , }",
            "{\"b\":#}",
            "{\"a\":#,\"a\":#}",
            "{\"a\":# \"b\":#}",
        ];
        for (form, x, y) in forms.iter().flat_map(|form| {
            values
                .iter()
                .flat_map(move |x| values.map(|y| (form, x, y)))
        }) {
            let record = form.replacen('#', x, 1).replacen('#', y, 1);
            let second =
                read(&format!("{{\"a\":0,\"b\":0}}{record}")).map(|rows| rows[1..].to_vec());
            assert_eq!(second, read(&record), "{record}");
        }
    }

    #[test]
    fn an_array_that_opens_among_lines_is_counted() {
        let mut open_arrays = 0;
        crate::text::json::whole_records(b"{}\n[{}\n{}\n", &mut open_arrays);
        assert_eq!(open_arrays, 1);
    }

    #[test]
    fn numbers_keep_their_digits() {
        let read = read(r#"{"a": [1.10, 12345678901234567890123, NaN, -Infinity]}"#).unwrap();
        for number in ["1.10", "12345678901234567890123", "NaN", "-Infinity"] {
            assert!(read[0].contains(&format!("Bare({number:?})")), "{read:?}");
        }
    }

    #[test]
    fn an_empty_string_and_a_raw_tab_are_read() {
        assert_eq!(read("{\"a\": \"a\tb\"}"), read(r#"{"a": "a\tb"}"#));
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
        for (text, error) in [
            ("{}\n{\"a\" 1}", "line 2: expected a colon, found `1}`"),
            ("{\"a\": 1 2}", "line 1: expected a comma or }, found `2}`"),
            (
                "{\"a\": oops}",
                "line 1: expected a JSON value, found `oops}`",
            ),
            ("{\"a\": \"x}\n", "line 1: a quote is never closed"),
        ] {
            assert_eq!(read(text).unwrap_err(), error);
        }
    }
}
