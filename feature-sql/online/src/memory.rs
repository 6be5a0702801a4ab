//! An online store in the memory of one process.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Entry, Error, Found, OnlineStore, Set};

/// An [`OnlineStore`] whose contents are lost when it is dropped.
#[derive(Debug, Default)]
pub struct MemoryStore(Mutex<HashMap<Set, Contents>>);

#[derive(Debug, Default)]
struct Contents {
    state: Vec<u8>,
    entries: HashMap<Vec<u8>, Vec<u8>>,
}

impl MemoryStore {
    fn sets(&self) -> MutexGuard<'_, HashMap<Set, Contents>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OnlineStore for MemoryStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        let sets = self.sets();
        let contents = sets.get(set).ok_or(Error::Missing)?;
        let values = keys.iter().map(|&key| contents.entries.get(key).cloned());
        Ok(Found {
            state: contents.state.clone(),
            values: values.collect(),
        })
    }

    fn put(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        let mut sets = self.sets();
        if sets.get(set).map(|contents| &contents.state[..]) != expected {
            return Err(Error::Diverged);
        }
        let contents = sets.entry(set.clone()).or_default();
        contents.state = next.to_vec();
        for &(key, value) in entries {
            if value.is_empty() {
                contents.entries.remove(key);
            } else {
                contents.entries.insert(key.to_vec(), value.to_vec());
            }
        }
        Ok(())
    }

    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        for (key, value) in &self.sets().get(set).ok_or(Error::Missing)?.entries {
            visit(key, value);
        }
        Ok(())
    }

    fn remove(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        self.sets()
            .retain(|set, _| set.owner != owner || !unused(&set.token));
        Ok(())
    }

    fn is_remote(&self) -> bool {
        false
    }
}
