//! Multi-version storage of a set. A key holds a version for each recent run that changed it, so a
//! run writes only what differs, while readers of the previous run go on undisturbed.
//!
//! A key whose newest version is a tombstone has been removed. It stays while an earlier run may be
//! read, and is on a list of removed keys until [`Snapshot::prune`] deletes it.

use std::collections::BTreeSet;

use crate::state::{SetState, checksum};
use crate::versions::{decode_key_list, encode_key_list, push_version, removed_in, versions};
use crate::{Entry, Error, OnlineStore, Set, key_hash};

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

/// How many entries go into one call to the store.
pub(crate) fn batch_size(store: &dyn OnlineStore) -> usize {
    if store.is_remote() { 2000 } else { 200_000 }
}

impl Snapshot {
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
        self.put_all(store, before, during, after, &entries)?;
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
                        deletions.push((&key[..], &[][..]));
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
        put(state, &[(REMOVED, &next_list)])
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
        mut expected: Vec<u8>,
        during: SetState,
        after: SetState,
        entries: &[(Vec<u8>, Vec<u8>)],
    ) -> Result<(), Error> {
        // In this order no two batches change the same pages of the embedded store.
        let mut entries = Vec::from_iter(entries.iter().map(|(key, value)| (&key[..], &value[..])));
        entries.sort_by_cached_key(|(key, _)| key_hash(key));
        let during = during.with_new_writer().bytes();
        let mut batches = entries.chunks(batch_size(store));
        let last = batches.next_back().unwrap_or_default();
        for entries in batches {
            store.put(&self.set, Some(&expected), &during, entries)?;
            expected.clone_from(&during);
        }
        store.put(&self.set, Some(&expected), &after.bytes(), last)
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
