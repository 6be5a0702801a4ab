//! Writing the first run of a set.

use crate::snapshot::batch_size;
use crate::state::SetState;
use crate::versions::push_version;
use crate::{Entry, Error, OnlineStore, Snapshot, key_hash};

/// Entries wait in 2 to this power buckets, by the first bits of their hash. A bucket is then small
/// enough to be sorted in the processor's cache, and is a range of the embedded store's file.
const BUCKET_BITS: u32 = 7;
/// A bucket grows by buffers of up to this size, so that nothing in it is moved.
const BUFFER_BYTES: usize = 16 << 10;
/// What an entry takes in a buffer beside its key and value: two lengths, and a version's header.
const OVERHEAD: usize = 16;
/// Buckets are written together until they have this many entries.
const MIN_BATCH: usize = 50_000;

/// The first run of a new set, while it is being written. No run can be read until it is finished.
pub struct NewSet {
    snapshot: Snapshot,
    /// The state in the store, once there is one.
    stored: Option<Vec<u8>>,
    /// The state that would publish the entries so far.
    published: SetState,
    /// The buffers of each bucket. An entry in one is the length of its key and of its stored value,
    /// 4 bytes each, and then those.
    buckets: Vec<Vec<Vec<u8>>>,
    buffered_bytes: usize,
}

impl NewSet {
    /// Begins the set of `snapshot`, and writes nothing yet.
    pub fn new(snapshot: Snapshot) -> Self {
        let run = snapshot.run.into();
        Self {
            snapshot,
            stored: None,
            published: SetState {
                oldest: run,
                newest: run,
                checksum: Some(0),
                writer: 0,
            },
            buckets: vec![Vec::new(); 1 << BUCKET_BITS],
            buffered_bytes: 0,
        }
    }

    /// Adds an entry in memory. No key may be added twice.
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        let bucket = &mut self.buckets[(key_hash(key) >> (u32::BITS - BUCKET_BITS)) as usize];
        let size = OVERHEAD + key.len() + value.len();
        let has_room = |buffer: &Vec<u8>| buffer.capacity() - buffer.len() >= size;
        if !bucket.last().is_some_and(has_room) {
            // The buffers start small, since most sets are.
            let doubled = bucket.last().map_or(0, |last| 2 * last.capacity());
            let capacity = size.max(doubled.min(BUFFER_BYTES));
            bucket.push(Vec::with_capacity(capacity));
            self.buffered_bytes += capacity;
        }

        let last = bucket.len() - 1;
        let buffer = &mut bucket[last];
        buffer.extend((key.len() as u32).to_le_bytes());
        buffer.extend((value.len() as u32 + 8).to_le_bytes());
        buffer.extend_from_slice(key);
        let start = buffer.len();
        push_version(buffer, (self.snapshot.run, Some(value)));
        self.published.record(key, &[], &buffer[start..]);
    }

    /// The memory that [`Self::flush`] would free.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// Writes the entries that are in memory.
    pub fn flush(&mut self, store: &dyn OnlineStore) -> Result<(), Error> {
        let unfinished = SetState {
            newest: 0,
            ..self.published
        };
        let unfinished = unfinished.with_new_writer().bytes();
        let mut entries = Vec::new();
        for (index, bucket) in self.buckets.iter().enumerate() {
            entries.extend(bucket.iter().flat_map(|buffer| entries_of(buffer)));
            if entries.len() < MIN_BATCH && index + 1 < self.buckets.len() {
                continue;
            }
            for batch in entries.chunks(batch_size(store)) {
                let expected = self.stored.replace(unfinished.clone());
                store.stage(&self.snapshot.set, expected.as_deref(), &unfinished, batch)?;
            }
            entries.clear();
        }
        self.buckets.fill(Vec::new());
        self.buffered_bytes = 0;
        Ok(())
    }

    /// Writes the last entries, and publishes the run.
    pub fn finish(mut self, store: &dyn OnlineStore) -> Result<(), Error> {
        self.flush(store)?;
        let published = self.published.bytes();
        store.put(&self.snapshot.set, self.stored.as_deref(), &published, &[])
    }
}

/// The entries in a buffer.
fn entries_of(mut buffer: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let (key_length, rest) = buffer.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_le_bytes(*key_length) as usize);
        let (value, rest) = rest.split_at(u32::from_le_bytes(*value_length) as usize);
        buffer = rest;
        Some((key, value))
    })
}
