//! The runs of a set. A key holds a version for each recent run that changed it, so a run writes
//! only what differs, while readers of the run before go on undisturbed.
//!
//! All numbers are little-endian. A value is versions, newest first: the run (4 bytes), one more than
//! the length of its bytes or 0 for none (4), and the bytes.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use crate::{Entry, Error, OnlineStore, Set};

const FORMAT_VERSION: u64 = 1;
/// How long a run stays readable, at least, after the next has replaced it.
const GRACE_SECONDS: u64 = 60;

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
    /// A run that was the newest at `marked_at`, and becomes the oldest once the grace has passed.
    marked: u64,
    marked_at: u64,
    /// Not 0 while a run is half written. It is random, so a writer notices any other.
    writer: u64,
}

impl State {
    fn bytes(self) -> Vec<u8> {
        [FORMAT_VERSION, self.oldest, self.newest, self.marked, self.marked_at, self.writer]
            .map(u64::to_le_bytes)
            .concat()
    }

    fn of(bytes: &[u8]) -> Result<Self, Error> {
        match bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect::<Vec<_>>()[..] {
            [FORMAT_VERSION, oldest, newest, marked, marked_at, writer] => {
                Ok(Self { oldest, newest, marked, marked_at, writer })
            }
            [other @ (2..), ..] => Err(Error::Format(other as i32)),
            _ => Err(damaged()),
        }
    }
}

fn damaged() -> Error {
    Error::Storage("a value is damaged".into())
}

fn seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}

type Version<'a> = (u32, Option<&'a [u8]>);

fn versions(mut bytes: &[u8]) -> impl Iterator<Item = Result<Version<'_>, Error>> {
    std::iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
        let version = rest.split_first_chunk().and_then(|(run, rest)| {
            let (length, rest) = rest.split_first_chunk().map(|(length, rest)| (u32::from_le_bytes(*length), rest))?;
            let value;
            (value, bytes) = rest.split_at_checked(length.saturating_sub(1) as usize)?;
            Some((u32::from_le_bytes(*run), (length > 0).then_some(value)))
        });
        Some(version.ok_or_else(damaged))
    })
}

fn push(bytes: &mut Vec<u8>, (run, value): Version) {
    bytes.extend(run.to_le_bytes());
    bytes.extend(value.map_or(0, |value| value.len() as u32 + 1).to_le_bytes());
    bytes.extend(value.unwrap_or_default());
}

/// How many entries go into one call.
fn step(store: &dyn OnlineStore) -> usize {
    if store.is_remote() { 2000 } else { 200_000 }
}

impl Snapshot {
    /// Writes the first run of a new set. Keys are distinct.
    pub fn write(&self, store: &dyn OnlineStore, mut entries: Vec<Entry>) -> Result<(), Error> {
        for (_, value) in &mut entries {
            let plain = std::mem::replace(value, Vec::with_capacity(value.len() + 8));
            push(value, (self.run, Some(&plain)));
        }
        let run = self.run.into();
        let after = State { oldest: run, newest: run, marked: run, marked_at: seconds(), writer: 0 };
        self.put_all(store, None, State { newest: 0, ..after }, after, entries)
    }

    /// Writes this run as the one before it with `changes`, in which `None` removes a key. Returns
    /// the number of keys whose value differs.
    pub fn amend(&self, store: &dyn OnlineStore, changes: &[(Vec<u8>, Option<Vec<u8>>)]) -> Result<usize, Error> {
        let before = store.get(&self.set, &[])?.state;
        let mut during = State::of(&before)?;
        if during.writer != 0 || during.newest + 1 != u64::from(self.run) {
            return Err(Error::Diverged);
        }
        if seconds() > during.marked_at + GRACE_SECONDS {
            during = State { oldest: during.marked, marked: during.newest, marked_at: seconds(), ..during };
        }
        let mut entries = Vec::new();
        for changes in changes.chunks(step(store)) {
            let found = store.get(&self.set, &changes.iter().map(|(key, _)| key.as_slice()).collect::<Vec<_>>())?;
            for ((key, value), old) in changes.iter().zip(found.values) {
                let old = versions(old.as_deref().unwrap_or_default()).collect::<Result<Vec<_>, _>>()?;
                if old.first().and_then(|(_, value)| *value) != value.as_deref() {
                    let needed = old.iter().take_while(|(run, _)| u64::from(*run) > during.oldest).count() + 1;
                    let mut bytes = Vec::new();
                    push(&mut bytes, (self.run, value.as_deref()));
                    old.into_iter().take(needed).for_each(|version| push(&mut bytes, version));
                    entries.push((key.clone(), bytes));
                }
            }
        }
        let (count, after) = (entries.len(), State { newest: self.run.into(), ..during });
        self.put_all(store, Some(before), during, after, entries).map(|()| count)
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
        let during = State { writer: RandomState::new().hash_one(std::process::id()) | 1, ..during }.bytes();
        let mut steps = entries.chunks(step(store));
        let last = steps.next_back().unwrap_or_default();
        for entries in steps {
            store.put(&self.set, expected.replace(during.clone()).as_deref(), &during, entries)?;
        }
        store.put(&self.set, expected.as_deref(), &after.bytes(), last)
    }

    /// The value of each key.
    pub fn read(&self, store: &dyn OnlineStore, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let found = store.get(&self.set, keys)?;
        match (State::of(&found.state)?, u64::from(self.run)) {
            (state, run) if run < state.oldest => Err(Error::Superseded),
            (state, run) if run > state.newest => Err(Error::Missing),
            _ => found.values.iter().map(|bytes| self.value(bytes.as_deref().unwrap_or_default())).collect(),
        }
    }

    /// Every entry. One that is damaged has no bytes.
    pub fn scan(&self, store: &dyn OnlineStore) -> Result<Vec<Entry>, Error> {
        let entries = store.scan(&self.set)?.into_iter();
        let entries = entries.filter_map(|(key, bytes)| Some((key, self.value(&bytes).unwrap_or(Some(Vec::new()))?)));
        self.read(store, &[]).map(|_| entries.collect())
    }

    fn value(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let current = versions(bytes).find(|version| !version.as_ref().is_ok_and(|(run, _)| *run > self.run));
        Ok(current.transpose()?.and_then(|(_, value)| value).map(<[u8]>::to_vec))
    }
}
