//! Blocks: the entries of a range of hashes, packed into one value.
//!
//! A block is the number of its entries, a slot for each, and then their keys and values. A slot is
//! the key's hash, where the key ends and where the value ends. Each number has 4 little-endian bytes.

use crate::{Entry, Error, key_hash};

/// About how large a block is. A look-up copies one block, and a write pays for each.
const BLOCK_BYTES: usize = 1024;
const SLOT_BYTES: usize = 12;

/// An entry and the hash of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HashedEntry<'a> {
    pub hash: u32,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> HashedEntry<'a> {
    /// `entries` in the order of their hashes.
    pub fn sorted(entries: &[Entry<'a>]) -> Vec<Self> {
        let hashes = entries.iter().map(|(key, _)| key_hash(key));
        let mut order: Vec<(u32, u32)> = hashes.zip(0..).collect();
        order.sort_unstable_by_key(|(hash, _)| *hash);
        let entries = order.into_iter().map(|(hash, index)| {
            let (key, value) = entries[index as usize];
            Self { hash, key, value }
        });
        entries.collect()
    }

    fn size(&self) -> usize {
        SLOT_BYTES + self.key.len() + self.value.len()
    }
}

/// An encoded block.
pub struct Block<'a> {
    slots: &'a [[u8; SLOT_BYTES]],
    data: &'a [u8],
}

impl<'a> Block<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        let (count, rest) = bytes.split_first_chunk().ok_or(Error::Damaged)?;
        let slot_bytes = (u32::from_le_bytes(*count) as usize).saturating_mul(SLOT_BYTES);
        let (slots, data) = rest.split_at_checked(slot_bytes).ok_or(Error::Damaged)?;
        Ok(Self {
            slots: slots.as_chunks().0,
            data,
        })
    }

    /// The three numbers of a slot.
    fn slot(&self, index: usize) -> [u32; 3] {
        let numbers = self.slots[index].as_chunks().0;
        [0, 1, 2].map(|field| u32::from_le_bytes(numbers[field]))
    }

    fn entry(&self, index: usize) -> Result<HashedEntry<'a>, Error> {
        let start = index.checked_sub(1).map_or(0, |last| self.slot(last)[2]);
        let [hash, key_end, value_end] = self.slot(index);
        let bytes = |start: u32, end: u32| {
            let bytes = self.data.get(start as usize..end as usize);
            bytes.ok_or(Error::Damaged)
        };
        Ok(HashedEntry {
            hash,
            key: bytes(start, key_end)?,
            value: bytes(key_end, value_end)?,
        })
    }

    /// The entries, in the order of their hashes.
    pub fn entries(&self) -> impl Iterator<Item = Result<HashedEntry<'a>, Error>> {
        (0..self.slots.len()).map(|index| self.entry(index))
    }

    /// The value of `key`, whose hash is `hash`.
    pub fn find(&self, hash: u32, key: &[u8]) -> Result<Option<&'a [u8]>, Error> {
        for index in (0..self.slots.len()).filter(|&index| self.slot(index)[0] == hash) {
            let entry = self.entry(index)?;
            if entry.key == key {
                return Ok(Some(entry.value));
            }
        }
        Ok(None)
    }
}

/// Cuts sorted entries into blocks of about one size. Entries with the same hash stay together.
pub fn split<'a, 'b>(
    mut entries: &'a [HashedEntry<'b>],
) -> impl Iterator<Item = &'a [HashedEntry<'b>]> {
    let total: usize = entries.iter().map(HashedEntry::size).sum();
    // Rounding the count down lets a block grow to twice its size before it is split.
    let target = total.div_ceil((total / BLOCK_BYTES).max(1));
    std::iter::from_fn(move || {
        let mut size = entries.first()?.size();
        let last = entries.windows(2).position(|pair| {
            let is_full = size >= target && pair[0].hash != pair[1].hash;
            size += pair[1].size();
            is_full
        });
        entries.split_off(..last.map_or(entries.len(), |last| last + 1))
    })
}

/// Replaces `bytes` with the block of these entries.
pub fn encode(entries: &[HashedEntry], bytes: &mut Vec<u8>) {
    bytes.clear();
    bytes.extend((entries.len() as u32).to_le_bytes());
    // SQLite refuses a block long before these numbers would overflow.
    let mut end = 0;
    for entry in entries {
        let key_end = end + entry.key.len();
        end = key_end + entry.value.len();
        let slot = [entry.hash, key_end as u32, end as u32].map(u32::to_le_bytes);
        bytes.extend_from_slice(slot.as_flattened());
    }
    for entry in entries {
        bytes.extend_from_slice(entry.key);
        bytes.extend_from_slice(entry.value);
    }
}
