//! What a set records about itself: the runs that it holds, and a checksum.

use std::hash::{BuildHasher, RandomState};

use crate::Error;

const FORMAT_VERSION: u64 = 2;

/// The state of a set, on which writes compare and swap. It is stored as the format version and
/// then these fields, 8 bytes each.
#[derive(Clone, Copy)]
pub struct SetState {
    /// The first and the last run that can be read.
    pub oldest: u64,
    pub newest: u64,
    /// The sum of [`checksum`] over its entries. Format 1 has none, and no list of removed keys.
    pub checksum: Option<u64>,
    /// A random writer id while a run is half written, and otherwise 0. It makes concurrent writers
    /// notice each other.
    pub writer: u64,
}

impl SetState {
    pub fn bytes(self) -> Vec<u8> {
        [
            FORMAT_VERSION,
            self.oldest,
            self.newest,
            self.checksum.unwrap_or(0),
            self.writer,
        ]
        .map(u64::to_le_bytes)
        .concat()
    }

    /// Decodes a state of format 1 or 2.
    pub fn of(bytes: &[u8]) -> Result<Self, Error> {
        let words: Vec<u64> = bytes
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word))
            .collect();
        match words[..] {
            [1, oldest, newest, _, _, writer] => Ok(Self {
                oldest,
                newest,
                checksum: None,
                writer,
            }),
            [FORMAT_VERSION, oldest, newest, sum, writer] => Ok(Self {
                oldest,
                newest,
                checksum: Some(sum),
                writer,
            }),
            // A small number is taken for a later format, and any other for damage.
            [other @ 3..=0xffff, ..] => Err(Error::Format(other as i32)),
            _ => Err(Error::Damaged),
        }
    }

    /// This state, marked as half written by a new writer.
    pub fn with_new_writer(self) -> Self {
        Self {
            writer: RandomState::new().hash_one(std::process::id()) | 1,
            ..self
        }
    }

    /// Updates the checksum for a change of the stored value of `key` from `old` to `new`. An empty
    /// value stands for an absent key.
    pub fn record(&mut self, key: &[u8], old: &[u8], new: &[u8]) {
        self.checksum = self.checksum.map(|sum| {
            sum.wrapping_sub(checksum(key, old))
                .wrapping_add(checksum(key, new))
        });
    }
}

/// The CRC of one entry, or 0 for an absent one.
pub fn checksum(key: &[u8], value: &[u8]) -> u64 {
    if value.is_empty() {
        return 0;
    }
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}
