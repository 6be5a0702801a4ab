//! The runs of a set. A key holds a version for each recent run that changed it, so a run writes
//! only what differs, while readers of the run before go on undisturbed.
//!
//! All numbers are little-endian. A value is versions, newest first: the run (4 bytes), one more
//! than the length of its bytes or 0 for none (4), and the bytes.
//!
//! A key whose newest version is none has been removed. It stays while an earlier run may be read,
//! and is on a list until then.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use crate::{Entry, Error, OnlineStore, Set};

const FORMAT_VERSION: u64 = 2;
/// Holds the list of removed keys, each in the form of a version. No entity has this key.
const REMOVED: &[u8] = &[0xfd];

/// A set as one run left it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// Where its values are.
    pub set: Set,
    /// The owner's run.
    pub run: u32,
}

/// The state of a set: its format version and these, 8 bytes each.
#[derive(Clone, Copy)]
struct State {
    /// The first and the last run that can be read.
    oldest: u64,
    newest: u64,
    /// The sum of [`checksum`] over its entries. Format 1 has none, and no list of removed keys.
    checksum: Option<u64>,
    /// Not 0 while a run is half written. It is random, so a writer notices any other.
    writer: u64,
}

impl State {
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

    fn of(bytes: &[u8]) -> Result<Self, Error> {
        match bytes
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word))
            .collect::<Vec<_>>()[..]
        {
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
            [other @ 3..=0xffff, ..] => Err(Error::Format(other as i32)),
            _ => Err(Error::Damaged),
        }
    }

    /// Notes that the value of `key` changes. An empty one is none.
    fn record(&mut self, key: &[u8], old: &[u8], new: &[u8]) {
        self.checksum = self.checksum.map(|sum| {
            sum.wrapping_sub(checksum(key, old))
                .wrapping_add(checksum(key, new))
        });
    }
}

fn checksum(key: &[u8], value: &[u8]) -> u64 {
    if value.is_empty() {
        return 0;
    }
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}

type Version<'a> = (u32, Option<&'a [u8]>);

fn versions(mut bytes: &[u8]) -> impl Iterator<Item = Result<Version<'_>, Error>> {
    std::iter::from_fn(move || {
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

fn push(bytes: &mut Vec<u8>, (run, value): Version) {
    bytes.extend(run.to_le_bytes());
    bytes.extend(
        value
            .map_or(0, |value| value.len() as u32 + 1)
            .to_le_bytes(),
    );
    bytes.extend(value.unwrap_or_default());
}

/// The run that removed the key of this value, if it is removed.
fn removed_in(bytes: &[u8]) -> Option<u32> {
    if let Some(Ok((run, None))) = versions(bytes).next() {
        Some(run)
    } else {
        None
    }
}

fn keys_in(list: &[u8]) -> Result<BTreeSet<Vec<u8>>, Error> {
    versions(list)
        .map(|version| Ok(version?.1.unwrap_or_default().to_vec()))
        .collect()
}

fn list_of(keys: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let mut list = Vec::new();
    keys.iter().for_each(|key| push(&mut list, (0, Some(key))));
    list
}

/// How many entries go into one call.
fn step(store: &dyn OnlineStore) -> usize {
    if store.is_remote() { 2000 } else { 200_000 }
}

impl Snapshot {
    /// Writes the first run of a new set. Keys are distinct.
    pub fn write(&self, store: &dyn OnlineStore, mut entries: Vec<Entry>) -> Result<(), Error> {
        let run = self.run.into();
        let mut after = State {
            oldest: run,
            newest: run,
            checksum: Some(0),
            writer: 0,
        };
        for (key, value) in &mut entries {
            let plain = std::mem::replace(value, Vec::with_capacity(value.len() + 8));
            push(value, (self.run, Some(&plain)));
            after.record(key, &[], value);
        }
        self.put_all(store, None, State { newest: 0, ..after }, after, entries)
    }

    /// Writes this run as the one before it with `changes`, in which `None` removes a key. Runs
    /// before `oldest` cannot be read afterwards. Returns the number of keys whose value differs.
    pub fn amend(
        &self,
        store: &dyn OnlineStore,
        changes: &[(Vec<u8>, Option<Vec<u8>>)],
        oldest: u32,
    ) -> Result<usize, Error> {
        let (before, list) = self.state_and_list(store)?;
        let mut during = State::of(&before)?;
        if during.writer != 0 || during.newest + 1 != u64::from(self.run) {
            return Err(Error::Diverged);
        }
        during.oldest = u64::from(oldest).min(during.newest).max(during.oldest);
        let mut after = State {
            newest: self.run.into(),
            ..during
        };
        let mut removed = keys_in(&list)?;
        if after.checksum.is_none() {
            after.checksum = Some(0);
            store.scan(&self.set, &mut |key, value| {
                after.record(key, &[], value);
                removed.extend(removed_in(value).map(|_| key.to_vec()));
            })?;
        }

        let mut entries = Vec::new();
        for changes in changes.chunks(step(store)) {
            let found = store.get(
                &self.set,
                &changes
                    .iter()
                    .map(|(key, _)| key.as_slice())
                    .collect::<Vec<_>>(),
            )?;
            for ((key, value), old_bytes) in changes.iter().zip(found.values) {
                let old_bytes = old_bytes.unwrap_or_default();
                let old = versions(&old_bytes).collect::<Result<Vec<_>, _>>()?;
                if old.first().and_then(|(_, value)| *value) != value.as_deref() {
                    let needed = old
                        .iter()
                        .take_while(|(run, _)| u64::from(*run) > during.oldest)
                        .count()
                        + 1;
                    let mut bytes = Vec::new();
                    push(&mut bytes, (self.run, value.as_deref()));
                    old.into_iter()
                        .take(needed)
                        .for_each(|version| push(&mut bytes, version));
                    after.record(key, &old_bytes, &bytes);
                    removed.extend(value.is_none().then(|| key.clone()));
                    entries.push((key.clone(), bytes));
                }
            }
        }
        let count = entries.len();
        let next_list = list_of(&removed);
        if next_list != list {
            after.record(REMOVED, &list, &next_list);
            entries.push((REMOVED.into(), next_list));
        }
        self.put_all(store, Some(before), during, after, entries)
            .map(|()| count)
    }

    /// Deletes the keys that no run from `oldest` on has. This must be the newest run.
    pub fn prune(&self, store: &dyn OnlineStore, oldest: u32) -> Result<(), Error> {
        let (mut stored, list) = self.state_and_list(store)?;
        let mut state = State::of(&stored)?;
        if state.writer != 0 || state.newest != u64::from(self.run) {
            return Err(Error::Diverged);
        }
        state.oldest = state.oldest.max(oldest.into());

        // Each step leaves a whole set, so one that is cut short is finished by the next call.
        let mut put = |state: State, entries: &[Entry]| {
            let expected = std::mem::replace(&mut stored, state.bytes());
            store.put(&self.set, Some(&expected), &stored, entries)
        };
        let mut waiting = BTreeSet::new();
        for keys in Vec::from_iter(keys_in(&list)?).chunks(step(store)) {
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
                    Some(_) => drop(waiting.insert(key.clone())),
                    // It has come back.
                    None => {}
                }
            }
            if !deletions.is_empty() {
                put(state, &deletions)?;
            }
        }
        let next_list = list_of(&waiting);
        if next_list == list {
            return Ok(());
        }
        state.record(REMOVED, &list, &next_list);
        put(state, &[(REMOVED.into(), next_list)])
    }

    /// Reads the whole set, and fails unless its bytes are those that were written. Nothing may
    /// write it meanwhile.
    pub fn verify(&self, store: &dyn OnlineStore) -> Result<(), Error> {
        let state = State::of(&store.get(&self.set, &[])?.state)?;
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

    fn state_and_list(&self, store: &dyn OnlineStore) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let mut found = store.get(&self.set, &[REMOVED])?;
        Ok((
            found.state,
            found.values.pop().flatten().unwrap_or_default(),
        ))
    }

    fn put_all(
        &self,
        store: &dyn OnlineStore,
        mut expected: Option<Vec<u8>>,
        during: State,
        after: State,
        mut entries: Vec<Entry>,
    ) -> Result<(), Error> {
        // In key order every insert lands on the page of the one before.
        entries.sort_unstable();
        let during = State {
            writer: RandomState::new().hash_one(std::process::id()) | 1,
            ..during
        }
        .bytes();
        let mut steps = entries.chunks(step(store));
        let last = steps.next_back().unwrap_or_default();
        for entries in steps {
            store.put(
                &self.set,
                expected.replace(during.clone()).as_deref(),
                &during,
                entries,
            )?;
        }
        store.put(&self.set, expected.as_deref(), &after.bytes(), last)
    }

    /// The value of each key.
    pub fn read(
        &self,
        store: &dyn OnlineStore,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let found = store.get(&self.set, keys)?;
        match (State::of(&found.state)?, u64::from(self.run)) {
            (state, run) if run < state.oldest => Err(Error::Superseded),
            (state, run) if run > state.newest => Err(Error::Missing),
            _ => found
                .values
                .iter()
                .map(|bytes| self.value(bytes.as_deref().unwrap_or_default()))
                .collect(),
        }
    }

    /// Every entry. One that is damaged has no bytes.
    pub fn scan(&self, store: &dyn OnlineStore) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        store.scan(&self.set, &mut |key, bytes| {
            if key != REMOVED {
                entries.extend(
                    self.value(bytes)
                        .unwrap_or(Some(Vec::new()))
                        .map(|value| (key.to_vec(), value)),
                );
            }
        })?;
        self.read(store, &[]).map(|_| entries)
    }

    fn value(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let current =
            versions(bytes).find(|version| !version.as_ref().is_ok_and(|(run, _)| *run > self.run));
        Ok(current
            .transpose()?
            .and_then(|(_, value)| value)
            .map(<[u8]>::to_vec))
    }
}
