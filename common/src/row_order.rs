//! Sorts rows that are all in memory.
//!
//! The first bytes of each row's key lie next to its number, so most comparisons read nothing else.
//! The work is done in steps, as the sorted rows are asked for.

use std::cmp::Ordering;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::row::Rows;

/// How many words of a key are kept with a row: enough for two 64-bit columns, or a short text.
const WORDS: usize = 3;
/// The most rows that one step sorts. A step on more rows only divides them.
const STEP_ROWS: usize = 1 << 18;

#[derive(Clone, Copy)]
struct Entry {
    prefix: [u64; WORDS],
    row: u32,
}

/// The numbers of fewer than 2^32 rows, in the order of their keys. Equal rows keep their order.
#[derive(Default)]
pub struct RowOrder {
    entries: Vec<Entry>,
    /// The whole keys, if any is longer than a prefix.
    keys: Option<Rows>,
    /// The entries before `taken` have been returned, and those before `sorted` are in their places.
    taken: usize,
    sorted: usize,
    /// The ends of the runs after `sorted`, the last first. No entry is less than one of an earlier run.
    ends: Vec<usize>,
}

impl RowOrder {
    /// What this takes for each row, beside its key.
    pub const ROW_BYTES: usize = size_of::<Entry>();

    /// Starts to sort the rows of `keys`.
    pub fn new(keys: Rows) -> Self {
        let mut is_cut = false;
        let entries = (0..).zip(&keys).map(|(row, key)| {
            let key = key.data();
            let mut bytes = [[0; 8]; WORDS];
            let length = key.len().min(8 * WORDS);
            bytes.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
            is_cut |= length < key.len();
            Entry {
                prefix: bytes.map(u64::from_be_bytes),
                row,
            }
        });
        let entries: Vec<Entry> = entries.collect();
        Self {
            ends: vec![entries.len()],
            entries,
            keys: is_cut.then_some(keys),
            taken: 0,
            sorted: 0,
        }
    }

    /// Does one step, and returns at most `limit` next rows, which may be none yet. `None` at the end.
    pub fn step(&mut self, limit: usize) -> Option<UInt32Array> {
        if self.taken == self.sorted {
            let end = self.ends.pop()?;
            let run = &mut self.entries[self.sorted..end];
            let is_sorted = match &self.keys {
                None => sort_or_divide(run, |_, _| Ordering::Equal),
                Some(keys) => {
                    sort_or_divide(run, |a, b| keys.row(a as usize).cmp(&keys.row(b as usize)))
                }
            };
            if is_sorted {
                self.sorted = end;
            } else {
                self.ends.extend([end, self.sorted + run.len() / 2]);
            }
        }
        let next = &self.entries[self.taken..self.sorted.min(self.taken + limit)];
        self.taken += next.len();
        Some(UInt32Array::from_iter_values(
            next.iter().map(|entry| entry.row),
        ))
    }
}

/// Sorts `run` and returns true, or else puts its lesser half first.
fn sort_or_divide(run: &mut [Entry], compare_keys: impl Fn(u32, u32) -> Ordering) -> bool {
    let compare = |a: &Entry, b: &Entry| {
        let start = |entry: &Entry| u128::from(entry.prefix[0]) << 64 | u128::from(entry.prefix[1]);
        if start(a) != start(b) {
            return start(a).cmp(&start(b));
        }
        a.prefix[2]
            .cmp(&b.prefix[2])
            .then_with(|| compare_keys(a.row, b.row))
            .then(a.row.cmp(&b.row))
    };
    if run.len() <= STEP_ROWS {
        run.sort_unstable_by(compare);
        return true;
    }
    run.select_nth_unstable_by(run.len() / 2, compare);
    false
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, StringArray};
    use datafusion::arrow::datatypes::DataType;
    use datafusion::arrow::row::{RowConverter, SortField};

    use super::*;

    #[test]
    fn short_and_long_keys_come_in_the_order_of_a_stable_sort() {
        for (count, start) in [
            (0, ""),
            (999, "a start that is longer than a prefix"),
            (STEP_ROWS + 9, ""),
        ] {
            let texts =
                Vec::from_iter((0..count).map(|row| format!("{start}{}", row * 7919 % 401)));
            let column: ArrayRef = Arc::new(StringArray::from(texts.clone()));
            let converter = RowConverter::new(vec![SortField::new(DataType::Utf8)]).unwrap();
            let mut order = RowOrder::new(converter.convert_columns(&[column]).unwrap());
            let found =
                std::iter::from_fn(|| order.step(100)).flat_map(|rows| rows.values().to_vec());

            let mut expected = Vec::from_iter(0..count as u32);
            expected.sort_by_key(|&row| &texts[row as usize]);
            assert!(found.eq(expected));
        }
    }
}
