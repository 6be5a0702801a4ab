//! Multi-version storage of a set. A key holds a version for each recent run that changed it, so a
//! run writes only what differs, while readers of the previous run go on undisturbed.
//!
//! A stored value is a sequence of versions, newest first. A version is the run (4 bytes), one more
//! than the length of its bytes or 0 for a tombstone (4 bytes), and the bytes. All numbers are
//! little-endian.
//!
//! A key whose newest version is a tombstone has been removed. It stays while an earlier run may be
//! read, and is on a list of removed keys until [`Snapshot::prune`] deletes it.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use crate::{Entry, Error, OnlineStore, Set};

const FORMAT_VERSION: u64 = 2;
/// The key whose value is the list of removed keys, each encoded as a version. No entity has this
/// key.
const REMOVED: &[u8] = &[0xfd];

/// A set as one run left it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The set that holds the values.
    pub set: Set,
    /// The number of the owner's run.
    pub run: u32,
}

/// The state of a set, on which writes compare and swap. It is stored as the format version and
/// then these fields, 8 bytes each.
#[derive(Clone, Copy)]
struct SetState {
    /// The first and the last run that can be read.
    oldest: u64,
    newest: u64,
    /// The sum of [`checksum`] over its entries. Format 1 has none, and no list of removed keys.
    checksum: Option<u64>,
    /// A random writer id while a run is half written, and otherwise 0. It makes concurrent writers
    /// notice each other.
    writer: u64,
}

impl SetState {
    fn bytes(self) -> Vec<u8> {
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
    fn of(bytes: &[u8]) -> Result<Self, Error> {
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

    /// Updates the checksum for a change of the stored value of `key` from `old` to `new`. An empty
    /// value stands for an absent key.
    fn record(&mut self, key: &[u8], old: &[u8], new: &[u8]) {
        self.checksum = self.checksum.map(|sum| {
            sum.wrapping_sub(checksum(key, old))
                .wrapping_add(checksum(key, new))
        });
    }
}

/// The CRC of one entry, or 0 for an absent one.
fn checksum(key: &[u8], value: &[u8]) -> u64 {
    if value.is_empty() {
        return 0;
    }
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}

/// A run, and the value that it wrote or `None` for a tombstone.
type Version<'a> = (u32, Option<&'a [u8]>);

/// Decodes the versions of a stored value, newest first.
fn versions(mut bytes: &[u8]) -> impl Iterator<Item = Result<Version<'_>, Error>> {
    std::iter::from_fn(move || {
        // Taking the bytes ends the iteration after a version that is damaged.
        let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
        let version = rest.split_first_chunk().and_then(|(run, rest)| {
            let (length, rest) = rest
                .split_first_chunk()
                .map(|(length, rest)| (u32::from_le_bytes(*length), rest))?;
            let value;
            (value, bytes) = rest.split_at_checked(length.saturating_sub(1) as usize)?;
            Some((u32::from_le_bytes(*run), (length > 0).then_some(value)))
        });
        Some(version.ok_or(Error::Damaged))
    })
}

/// Appends one encoded version.
fn push_version(bytes: &mut Vec<u8>, (run, value): Version) {
    bytes.extend(run.to_le_bytes());
    bytes.extend(
        value
            .map_or(0, |value| value.len() as u32 + 1)
            .to_le_bytes(),
    );
    bytes.extend(value.unwrap_or_default());
}

/// The run that removed a key, if the newest version in its stored value is a tombstone.
fn removed_in(bytes: &[u8]) -> Option<u32> {
    if let Some(Ok((run, None))) = versions(bytes).next() {
        Some(run)
    } else {
        None
    }
}

fn decode_key_list(list: &[u8]) -> Result<BTreeSet<Vec<u8>>, Error> {
    versions(list)
        .map(|version| Ok(version?.1.unwrap_or_default().to_vec()))
        .collect()
}

fn encode_key_list(keys: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let mut list = Vec::new();
    for key in keys {
        push_version(&mut list, (0, Some(key)));
    }
    list
}

/// Sorts entries by key. The start of each key is copied out, so that few comparisons follow a pointer.
fn sort_by_key(entries: &mut Vec<Entry>) {
    let start = |key: &[u8]| {
        let mut start = [0; 16];
        start
            .iter_mut()
            .zip(key)
            .for_each(|(slot, &byte)| *slot = byte);
        u128::from_be_bytes(start)
    };
    let mut order = Vec::from_iter(entries.iter().map(|(key, _)| start(key)).zip(0..));
    order.sort_unstable_by(|a: &(u128, usize), b| {
        a.0.cmp(&b.0)
            .then_with(|| entries[a.1].0.cmp(&entries[b.1].0))
    });
    *entries = order
        .iter()
        .map(|&(_, index)| std::mem::take(&mut entries[index]))
        .collect();
}

/// How many entries go into one call to the store.
fn batch_size(store: &dyn OnlineStore) -> usize {
    if store.is_remote() { 2000 } else { 200_000 }
}

/// The first run of a new set, while it is being written. No run can be read until it is finished.
pub struct NewSet {
    snapshot: Snapshot,
    /// The state in the store, once there is one.
    stored: Option<Vec<u8>>,
    /// The state that would publish the entries so far.
    published: SetState,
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
        }
    }

    /// Writes some entries. Keys are distinct, also from those of other calls.
    pub fn add(&mut self, store: &dyn OnlineStore, entries: Vec<Entry>) -> Result<(), Error> {
        let unfinished = self.unfinished();
        self.put(store, entries, |_| unfinished)
    }

    /// Writes the last entries, and publishes the run.
    pub fn finish(mut self, store: &dyn OnlineStore, entries: Vec<Entry>) -> Result<(), Error> {
        self.put(store, entries, |published| published)
    }

    fn unfinished(&self) -> SetState {
        SetState {
            newest: 0,
            ..self.published
        }
    }

    /// Writes `entries`, and leaves the state that `after` makes of the published one.
    fn put(
        &mut self,
        store: &dyn OnlineStore,
        mut entries: Vec<Entry>,
        after: impl FnOnce(SetState) -> SetState,
    ) -> Result<(), Error> {
        // Turn each value into a stored value of one version.
        for (key, value) in &mut entries {
            let plain = std::mem::replace(value, Vec::with_capacity(value.len() + 8));
            push_version(value, (self.snapshot.run, Some(&plain)));
            self.published.record(key, &[], value);
        }
        let after = after(self.published);
        let expected = self.stored.replace(after.bytes());
        self.snapshot
            .put_all(store, expected, self.unfinished(), after, entries)
    }
}

impl Snapshot {
    /// Writes the first run of a new set at once. Keys are distinct.
    pub fn write(&self, store: &dyn OnlineStore, entries: Vec<Entry>) -> Result<(), Error> {
        NewSet::new(self.clone()).finish(store, entries)
    }

    /// Writes this run as the previous one plus `changes`, in which `None` removes a key. Runs
    /// before `oldest` cannot be read afterwards. Returns the number of keys whose value differs.
    pub fn amend(
        &self,
        store: &dyn OnlineStore,
        changes: &[(Vec<u8>, Option<Vec<u8>>)],
        oldest: u32,
    ) -> Result<usize, Error> {
        // The set must hold exactly the previous run, with no write in progress.
        let (before, list) = self.state_and_list(store)?;
        let mut during = SetState::of(&before)?;
        if during.writer != 0 || during.newest + 1 != u64::from(self.run) {
            return Err(Error::Diverged);
        }

        // `during` is the state while the batches are written, in which the previous run must stay
        // readable. `after` is the state that publishes this run.
        during.oldest = u64::from(oldest).min(during.newest).max(during.oldest);
        let mut after = SetState {
            newest: self.run.into(),
            ..during
        };
        let mut removed = decode_key_list(&list)?;

        // A set of format 1 gets its checksum and its list of removed keys from a full scan.
        if after.checksum.is_none() {
            after.checksum = Some(0);
            store.scan(&self.set, &mut |key, value| {
                after.record(key, &[], value);
                if removed_in(value).is_some() {
                    removed.insert(key.to_vec());
                }
            })?;
        }

        // Put a new version in front of each value that really changes.
        let mut entries = Vec::new();
        for changes in changes.chunks(batch_size(store)) {
            let keys: Vec<&[u8]> = changes.iter().map(|(key, _)| key.as_slice()).collect();
            let found = store.get(&self.set, &keys)?;
            for ((key, value), old_bytes) in changes.iter().zip(found.values) {
                let old_bytes = old_bytes.unwrap_or_default();
                let old = versions(&old_bytes).collect::<Result<Vec<_>, _>>()?;
                if old.first().and_then(|(_, value)| *value) != value.as_deref() {
                    // Keep the versions after the oldest readable run, and the one that it sees.
                    let needed = old
                        .iter()
                        .take_while(|(run, _)| u64::from(*run) > during.oldest)
                        .count()
                        + 1;
                    let mut bytes = Vec::new();
                    push_version(&mut bytes, (self.run, value.as_deref()));
                    for version in old.into_iter().take(needed) {
                        push_version(&mut bytes, version);
                    }
                    after.record(key, &old_bytes, &bytes);
                    if value.is_none() {
                        removed.insert(key.clone());
                    }
                    entries.push((key.clone(), bytes));
                }
            }
        }
        let count = entries.len();

        // The list of removed keys is written with the rest, if it has changed.
        let next_list = encode_key_list(&removed);
        if next_list != list {
            after.record(REMOVED, &list, &next_list);
            entries.push((REMOVED.into(), next_list));
        }
        self.put_all(store, Some(before), during, after, entries)?;
        Ok(count)
    }

    /// Deletes the keys that no run from `oldest` on has. This must be the newest run.
    pub fn prune(&self, store: &dyn OnlineStore, oldest: u32) -> Result<(), Error> {
        let (mut stored, list) = self.state_and_list(store)?;
        let mut state = SetState::of(&stored)?;
        if state.writer != 0 || state.newest != u64::from(self.run) {
            return Err(Error::Diverged);
        }
        state.oldest = state.oldest.max(oldest.into());

        // Each write leaves a consistent set, so the next call finishes a prune that is cut short.
        let mut put = |state: SetState, entries: &[Entry]| {
            let expected = std::mem::replace(&mut stored, state.bytes());
            store.put(&self.set, Some(&expected), &stored, entries)
        };

        // Delete each listed key whose tombstone every readable run sees. The others keep waiting.
        let mut waiting = BTreeSet::new();
        for keys in Vec::from_iter(decode_key_list(&list)?).chunks(batch_size(store)) {
            let found = store.get(
                &self.set,
                &keys.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            )?;
            let mut deletions = Vec::new();
            for (key, bytes) in keys.iter().zip(found.values) {
                let bytes = bytes.unwrap_or_default();
                match removed_in(&bytes) {
                    Some(run) if run <= oldest => {
                        state.record(key, &bytes, &[]);
                        deletions.push((key.clone(), Vec::new()));
                    }
                    Some(_) => {
                        waiting.insert(key.clone());
                    }
                    // The key has been written again since its removal, or is already deleted.
                    None => {}
                }
            }
            if !deletions.is_empty() {
                put(state, &deletions)?;
            }
        }

        // Only the waiting keys stay on the list.
        let next_list = encode_key_list(&waiting);
        if next_list == list {
            return Ok(());
        }
        state.record(REMOVED, &list, &next_list);
        put(state, &[(REMOVED.into(), next_list)])
    }

    /// Reads the whole set, and fails unless its bytes are those that were written. Nothing may
    /// write it meanwhile.
    pub fn verify(&self, store: &dyn OnlineStore) -> Result<(), Error> {
        let state = SetState::of(&store.get(&self.set, &[])?.state)?;
        if state.writer != 0 {
            return Err(Error::Diverged);
        }
        let mut sum = 0_u64;
        store.scan(&self.set, &mut |key, value| {
            sum = sum.wrapping_add(checksum(key, value))
        })?;
        if state.checksum.is_none_or(|expected| expected == sum) {
            Ok(())
        } else {
            Err(Error::Damaged)
        }
    }

    /// The set's encoded state and its encoded list of removed keys, read at one instant.
    fn state_and_list(&self, store: &dyn OnlineStore) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let mut found = store.get(&self.set, &[REMOVED])?;
        Ok((
            found.state,
            found.values.pop().flatten().unwrap_or_default(),
        ))
    }

    /// Writes `entries` in batches, if the set's state is `expected`. Every batch but the last
    /// leaves the state `during`, marked with this writer's id. The last leaves `after`, which
    /// publishes the run.
    fn put_all(
        &self,
        store: &dyn OnlineStore,
        mut expected: Option<Vec<u8>>,
        during: SetState,
        after: SetState,
        mut entries: Vec<Entry>,
    ) -> Result<(), Error> {
        // In key order every insert lands on the page of the one before.
        sort_by_key(&mut entries);
        let during = SetState {
            writer: RandomState::new().hash_one(std::process::id()) | 1,
            ..during
        }
        .bytes();
        let mut batches = entries.chunks(batch_size(store));
        let last = batches.next_back().unwrap_or_default();
        for entries in batches {
            store.put(
                &self.set,
                expected.replace(during.clone()).as_deref(),
                &during,
                entries,
            )?;
        }
        store.put(&self.set, expected.as_deref(), &after.bytes(), last)
    }

    /// The value of each key as of this run.
    pub fn read(
        &self,
        store: &dyn OnlineStore,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let found = store.get(&self.set, keys)?;
        let state = SetState::of(&found.state)?;
        let run = u64::from(self.run);
        if run < state.oldest {
            return Err(Error::Superseded);
        }
        if run > state.newest {
            return Err(Error::Missing);
        }
        found
            .values
            .iter()
            .map(|bytes| self.value(bytes.as_deref().unwrap_or_default()))
            .collect()
    }

    /// Calls `visit` with every entry as of this run. One that is damaged has an empty value.
    pub fn scan(
        &self,
        store: &dyn OnlineStore,
        visit: &mut dyn FnMut(&[u8], Vec<u8>),
    ) -> Result<(), Error> {
        store.scan(&self.set, &mut |key, bytes| {
            if key != REMOVED
                && let Some(value) = self.value(bytes).unwrap_or(Some(Vec::new()))
            {
                visit(key, value);
            }
        })?;

        // A read of no keys checks that this run is still one that the set holds.
        self.read(store, &[]).map(drop)
    }

    /// What this run sees in a stored value: the newest version that is not from a later run.
    fn value(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        // The search also stops at a damaged version, so that its error is returned.
        let current =
            versions(bytes).find(|version| !version.as_ref().is_ok_and(|(run, _)| *run > self.run));
        Ok(current
            .transpose()?
            .and_then(|(_, value)| value)
            .map(<[u8]>::to_vec))
    }
}
