//! Numbers in the place of keys that are text, so that no event's key is copied or compared twice.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use tarn_common::Result;

/// Past this size, looking a text up would miss the caches more often than sorting it does.
const MAX_BYTES: usize = 64 << 20;
/// What an entry of the map takes, with its share of the empty slots.
const ENTRY_BYTES: usize = 32;

/// `keys`, with a hash in the place of each text.
pub fn with_hashed_texts(keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let hashed = |key: &ArrayRef| {
        if !key.data_type().is_string() {
            return Ok(Arc::clone(key));
        }
        let texts = cast(key, &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        let hashes = texts
            .bytes_iter()
            .map(|text| FixedState::default().hash_one(text));
        Ok(Arc::new(UInt64Array::new(hashes.collect(), texts.nulls().cloned())) as ArrayRef)
    };
    keys.iter().map(hashed).collect()
}

/// The distinct texts among the keys of the labels. The id of a text is its offset in `texts`.
#[derive(Default)]
pub struct TextIds {
    /// The offset and the length of each text, by its hash.
    spans: HashMap<u64, (u32, u32)>,
    /// A spare byte follows each text, so that an empty one has an offset of its own.
    texts: Vec<u8>,
}

impl TextIds {
    pub fn bytes(&self) -> usize {
        self.spans.len() * ENTRY_BYTES + self.texts.len()
    }

    /// Adds the texts among `keys`, whose hashes are in `hashed`. Returns `None` if they cannot all
    /// have ids: they take more than `max_bytes`, or two have the same hash.
    pub fn with(
        mut self,
        keys: &[ArrayRef],
        hashed: &[ArrayRef],
        max_bytes: usize,
    ) -> Option<Self> {
        for (key, hashes) in keys
            .iter()
            .zip(hashed)
            .filter(|(key, _)| key.data_type().is_string())
        {
            let texts = cast(key, &DataType::Utf8View).ok()?;
            let hashes = hashes.as_primitive::<UInt64Type>().values();
            for (text, &hash) in texts.as_string_view().iter().zip(hashes) {
                let Some(text) = text.map(str::as_bytes) else {
                    continue;
                };
                if self.bytes() + text.len() > max_bytes.min(MAX_BYTES) {
                    return None;
                }
                if let Entry::Vacant(slot) = self.spans.entry(hash) {
                    slot.insert((self.texts.len() as u32, text.len() as u32));
                    self.texts.extend_from_slice(text);
                    self.texts.push(0);
                } else if !self.holds(self.spans[&hash], text) {
                    return None;
                }
            }
        }
        Some(self)
    }

    fn holds(&self, (offset, length): (u32, u32), text: &[u8]) -> bool {
        self.texts[offset as usize..][..length as usize] == *text
    }

    /// `keys` with an id in the place of each text. A text that no label has becomes NULL.
    pub fn replace(&self, keys: &[ArrayRef], hashed: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let replace = |(key, hashes): (&ArrayRef, &ArrayRef)| {
            if !key.data_type().is_string() {
                return Ok(Arc::clone(key));
            }
            // Each loop is short and its rounds are independent, so their cache misses overlap.
            // The second only brings the texts into the cache.
            let hashes = hashes.as_primitive::<UInt64Type>().values();
            let spans = Vec::from_iter(hashes.iter().map(|hash| self.spans.get(hash).copied()));
            let first_bytes = spans
                .iter()
                .flatten()
                .map(|&(offset, _)| self.texts[offset as usize]);
            std::hint::black_box(first_bytes.fold(0, u8::wrapping_add));
            let texts = cast(key, &DataType::Utf8View)?;
            let found = texts.as_string_view().bytes_iter().zip(&spans);
            let found = found.map(|(text, span)| span.is_some_and(|span| self.holds(span, text)));
            let found = NullBuffer::union(Some(&found.collect()), key.nulls());
            let ids = spans
                .iter()
                .map(|span| span.map_or(0, |(offset, _)| offset));
            Ok(Arc::new(UInt32Array::new(ids.collect(), found)) as ArrayRef)
        };
        keys.iter().zip(hashed).map(replace).collect()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::StringArray;
    use datafusion::arrow::datatypes::UInt32Type;

    use super::*;

    fn keys(texts: &[Option<&str>]) -> Vec<ArrayRef> {
        vec![Arc::new(StringArray::from(texts.to_vec()))]
    }

    #[test]
    fn only_the_texts_of_labels_have_ids() {
        let labels = keys(&[Some(""), None, Some("ab"), Some("")]);
        let hashed = with_hashed_texts(&labels).unwrap();
        let ids = TextIds::default().with(&labels, &hashed, 1000).unwrap();
        let events = keys(&[Some("ab"), Some("a"), None, Some("")]);
        let found = ids
            .replace(&events, &with_hashed_texts(&events).unwrap())
            .unwrap();
        assert_eq!(
            Vec::from_iter(found[0].as_primitive::<UInt32Type>()),
            [Some(1), None, None, Some(0)]
        );
        assert!(TextIds::default().with(&labels, &hashed, 20).is_none());
    }

    #[test]
    fn texts_with_one_hash_are_never_taken_for_each_other() {
        let same = |rows| vec![Arc::new(UInt64Array::from_value(7, rows)) as ArrayRef];
        assert!(
            TextIds::default()
                .with(&keys(&[Some("a"), Some("b")]), &same(2), 1000)
                .is_none()
        );
        let ids = TextIds::default()
            .with(&keys(&[Some("a")]), &same(1), 1000)
            .unwrap();
        assert!(ids.replace(&keys(&[Some("b")]), &same(1)).unwrap()[0].is_null(0));
    }
}
