//! The records of a chunk of JSON, by column.
//!
//! Each value goes straight to the column for its path, with the number of its row. The members of an
//! object have the object's row, and the items of all arrays at one path are the rows of their own
//! column. So a nested record is read without building it first.

use std::borrow::Cow;

use foldhash::HashMap;
use tarn_common::{Error, Result, same_name};

use super::chunk::Chunk;
use super::json::{Cursor, Fault, MAX_DEPTH};

/// The most distinct keys of JSON objects at one path in the records.
pub const MAX_KEYS: usize = 10_000;

/// How many members in a row an object may leave out, and still have its next key found by a glance.
const MAX_SKIPPED: usize = 8;

pub fn too_many_keys() -> Error {
    Error::new(format!(
        "there are more columns than the limit of {MAX_KEYS}"
    ))
}

pub fn mixed(name: &str) -> Error {
    Error::new(format!(
        "`{name}` mixes objects, arrays and plain values, so no column can hold it"
    ))
}

/// The records of a chunk.
pub struct JsonRecords<'a> {
    pub chunk: &'a Chunk,
    pub objects: Objects<'a>,
    /// Where each record starts.
    pub offsets: Vec<usize>,
}

/// The values at one path that are not `null`, in the order of their rows.
#[derive(Debug, Default)]
pub enum JsonColumn<'a> {
    #[default]
    Nothing,
    Scalars(Vec<Scalar<'a>>),
    Arrays(Box<Arrays<'a>>),
    Objects(Box<Objects<'a>>),
}

/// A string, or a number or a boolean as it was written.
#[derive(Debug)]
pub struct Scalar<'a> {
    pub row: u32,
    pub is_quoted: bool,
    pub text: Cow<'a, str>,
}

/// The arrays at one path.
#[derive(Debug, Default)]
pub struct Arrays<'a> {
    pub rows: Vec<u32>,
    /// For each array, the number of items up to its end.
    pub ends: Vec<u32>,
    pub items: JsonColumn<'a>,
}

/// The objects at one path.
#[derive(Debug, Default)]
pub struct Objects<'a> {
    pub rows: Vec<u32>,
    /// In the order in which their keys first came.
    pub members: Vec<Member<'a>>,
    /// The member for each spelling of a key.
    indices: HashMap<Cow<'a, str>, usize>,
}

/// The values under one key.
#[derive(Debug)]
pub struct Member<'a> {
    pub name: String,
    pub values: JsonColumn<'a>,
    /// The name between quotes, if that is how JSON writes it.
    key: Option<Key>,
    is_wanted: bool,
    last_row: Option<u32>,
}

/// Where a value goes.
#[derive(Clone, Copy)]
struct Place<'n> {
    /// The nearest key above it.
    name: &'n str,
    row: u32,
    depth: usize,
    /// Whether scalars are kept.
    is_wanted: bool,
}

/// A key with its quotes.
#[derive(Debug)]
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
    #[inline(always)]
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

impl<'a> JsonRecords<'a> {
    /// Reads `chunk`, and keeps the scalars under the keys of the records that are `wanted`.
    pub fn of(chunk: &'a Chunk, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut objects = Objects::default();
        let mut offsets = Vec::new();
        let text = chunk.text.as_str();
        let mut cursor = Cursor { text, at: 0 };
        while let Some(next) = cursor.peek() {
            match next {
                // A chunk may start or end anywhere in the array around the records.
                b'[' | b',' | b']' => cursor.at += 1,
                b'{' => {
                    offsets.push(cursor.at);
                    objects
                        .read(&mut cursor, offsets.len() as u32 - 1, 0, wanted)
                        .map_err(|fault| fault.at(chunk, cursor.at))?;
                    if offsets.len() == 1 {
                        objects.reserve(text.len() / cursor.at);
                    }
                }
                // Files that were joined end to end repeat their byte order mark.
                _ if text[cursor.at..].starts_with('\u{feff}') => {
                    cursor.at += '\u{feff}'.len_utf8()
                }
                _ => return Err(Fault::Expected("a JSON object").at(chunk, cursor.at)),
            }
        }
        Ok(Self {
            chunk,
            objects,
            offsets,
        })
    }
}

impl<'a> JsonColumn<'a> {
    /// Reads the next value into this column.
    #[inline(always)]
    fn read(&mut self, cursor: &mut Cursor<'a>, place: Place) -> Result<(), Fault> {
        let first = cursor.peek();
        let is_quoted = first == Some(b'"');
        let text = match first {
            Some(b'"') => cursor.string()?,
            Some(b'[' | b'{') => return self.read_nested(cursor, place),
            _ => match cursor.bare_word()? {
                "null" => return Ok(()),
                word => word.into(),
            },
        };
        if !place.is_wanted {
            return Ok(());
        }
        let scalar = Scalar {
            row: place.row,
            is_quoted,
            text,
        };
        match self {
            Self::Scalars(scalars) => scalars.push(scalar),
            Self::Nothing => *self = Self::Scalars(vec![scalar]),
            _ => return Err(Fault::Unfit(mixed(place.name))),
        }
        Ok(())
    }

    /// Reads the array or the object that opens at `cursor`.
    fn read_nested(&mut self, cursor: &mut Cursor<'a>, place: Place) -> Result<(), Fault> {
        if place.depth > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        let is_array = cursor.peek() == Some(b'[');
        match self {
            Self::Nothing if is_array => *self = Self::Arrays(Box::default()),
            Self::Nothing => *self = Self::Objects(Box::default()),
            _ => {}
        }
        match self {
            Self::Arrays(arrays) if is_array => arrays.read(cursor, place),
            Self::Objects(objects) if !is_array => {
                objects.read(cursor, place.row, place.depth, &|_| place.is_wanted)
            }
            _ => Err(Fault::Unfit(mixed(place.name))),
        }
    }

    /// Makes room for `times` as many scalars as there are.
    fn reserve(&mut self, times: usize) {
        match self {
            Self::Nothing => {}
            Self::Scalars(scalars) => scalars.reserve(scalars.len() * times),
            Self::Arrays(arrays) => arrays.items.reserve(times),
            Self::Objects(objects) => objects.reserve(times),
        }
    }
}

impl<'a> Arrays<'a> {
    /// Reads the array that opens at `cursor`.
    fn read(&mut self, cursor: &mut Cursor<'a>, place: Place) -> Result<(), Fault> {
        let mut item = Place {
            row: self.item_count(),
            depth: place.depth + 1,
            ..place
        };
        cursor.at += 1;
        let mut is_closed = cursor.take(b']');
        while !is_closed {
            self.items.read(cursor, item)?;
            item.row += 1;
            is_closed = cursor.is_closed_by(b']')?;
        }
        self.rows.push(place.row);
        self.ends.push(item.row);
        Ok(())
    }

    /// The number of items in all the arrays.
    pub fn item_count(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The row of the array that has this item.
    pub fn row_of(&self, item: u32) -> u32 {
        self.rows[self.ends.partition_point(|&end| end <= item)]
    }
}

impl<'a> Objects<'a> {
    /// Reads the object that opens at `cursor`.
    fn read(
        &mut self,
        cursor: &mut Cursor<'a>,
        row: u32,
        depth: usize,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<(), Fault> {
        self.rows.push(row);
        cursor.at += 1;
        let mut is_closed = cursor.take(b'}');
        let mut next = 0;
        while !is_closed {
            let index = match self.read_likely_key(cursor, next) {
                Some(index) => index,
                None => self.read_any_key(cursor, wanted)?,
            };
            next = index + 1;
            let member = &mut self.members[index];
            if member.last_row.replace(row) == Some(row) {
                let message = format!("an object has the key `{}` twice", member.name);
                return Err(Fault::Unfit(Error::new(message)));
            }
            if !cursor.take(b':') {
                return Err(Fault::Expected("a colon"));
            }
            let place = Place {
                name: &member.name,
                row,
                depth: depth + 1,
                is_wanted: member.is_wanted,
            };
            member.values.read(cursor, place)?;
            is_closed = cursor.is_closed_by(b'}')?;
        }
        Ok(())
    }

    /// Reads the key of the member at `next` or of one soon after, and returns its index. Most objects
    /// have their keys in the order of the one before.
    #[inline(always)]
    fn read_likely_key(&self, cursor: &mut Cursor, next: usize) -> Option<usize> {
        let rest = cursor.rest();
        for (index, member) in (next..).zip(self.members[next..].iter().take(MAX_SKIPPED + 1)) {
            if let Some(length) = member.key.as_ref().and_then(|key| key.length_in(rest)) {
                cursor.at += length;
                return Some(index);
            }
        }
        None
    }

    /// Reads a key, and returns the index of its member, which is added if it is new.
    fn read_any_key(
        &mut self,
        cursor: &mut Cursor<'a>,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<usize, Fault> {
        if cursor.peek() != Some(b'"') {
            return Err(Fault::Expected("text in double quotes"));
        }
        let key = cursor.string()?;
        if let Some(&index) = self.indices.get(&key) {
            return Ok(index);
        }
        let name = key.trim();
        let index = self.position(name).unwrap_or(self.members.len());
        if index == MAX_KEYS {
            return Err(Fault::Unfit(too_many_keys()));
        }
        if index == self.members.len() {
            self.members.push(Member {
                name: name.into(),
                values: JsonColumn::Nothing,
                key: (!key.contains(['"', '\\', '\n'])).then(|| Key::new(&key)),
                is_wanted: wanted(name),
                last_row: None,
            });
        }
        self.indices.insert(key, index);
        Ok(index)
    }

    fn position(&self, name: &str) -> Option<usize> {
        let mut members = self.members.iter();
        members.position(|member| same_name(&member.name, name))
    }

    /// The values under the key `name`, in any letter case.
    pub fn column(&self, name: &str) -> Option<&JsonColumn<'a>> {
        self.position(name).map(|index| &self.members[index].values)
    }

    fn reserve(&mut self, times: usize) {
        for member in &mut self.members {
            member.values.reserve(times);
        }
    }
}

#[cfg(test)]
mod tests;
