//! Online stores: the current feature values of each entity, by key.
//!
//! An [`OnlineStore`] holds [`Set`]s of opaque keys and values, and can write to a set by
//! compare-and-swap on the set's state. Versioning is built on that alone, so every store behaves
//! alike: a [`Snapshot`] is a set as one run of a materialization left it, and it becomes visible
//! when a catalog row names it.

mod embedded;
mod memory;
mod new_set;
#[cfg(feature = "redis")]
mod redis;
mod snapshot;
mod state;
mod versions;

pub use self::embedded::EmbeddedStore;
pub use self::memory::MemoryStore;
pub use self::new_set::NewSet;
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
pub use self::snapshot::Snapshot;

/// The name of a collection of keys that a store keeps, or loses, as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Set {
    /// The materialization that wrote it.
    pub owner: String,
    /// Distinguishes the set from the owner's other sets.
    pub token: String,
}

/// A key and its value.
pub type Entry<'a> = (&'a [u8], &'a [u8]);

/// The hash by which the embedded store orders its keys. It is part of the format.
fn key_hash(key: &[u8]) -> u32 {
    crc32fast::hash(key)
}

/// What a set holds for some keys, at one instant.
#[derive(Debug, PartialEq, Eq)]
pub struct Found {
    /// What the last write left as the set's state.
    pub state: Vec<u8>,
    /// For each key, its value if it has one.
    pub values: Vec<Option<Vec<u8>>>,
}

/// Why a store could not answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The values are not there, as in a store that was wiped.
    #[error("the online store does not hold these values")]
    Missing,
    /// Later runs have replaced the values.
    #[error("later refreshes have replaced these values; read them again")]
    Superseded,
    /// The set is not in the state that a write expected.
    #[error("the online store is not as the last run left it")]
    Diverged,
    /// The store's bytes are not those that were written.
    #[error("the online store is damaged")]
    Damaged,
    /// A newer version of Tarn wrote the store.
    #[error("the online store has format version {0}, which needs a newer Tarn")]
    Format(i32),
    /// The store failed.
    #[error("online store: {0}")]
    Storage(Box<dyn std::error::Error + Send + Sync>),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Storage(Box::new(error))
    }
}

/// A key-value store that keeps [`Set`]s. Each call blocks.
pub trait OnlineStore: Send + Sync {
    /// Looks up `keys`, none of which is empty.
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error>;

    /// Writes `entries` and the state `next`, all or nothing, if the set's state is `expected`.
    /// `None` expects no set, and creates it. The keys are distinct, and an empty value removes its key.
    fn put(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error>;

    /// Like [`Self::put`], for a new set that is not needed until a `put` has followed. Until then
    /// the store need neither show the set nor keep it through a crash.
    fn stage(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        self.put(set, expected, next, entries)
    }

    /// Calls `visit` with the key and the value of every entry of a set, in any order.
    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error>;

    /// Removes the sets of `owner` for whose token `unused` answers true.
    fn remove(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error>;

    /// Whether a call waits for the network. Such a store is written in smaller batches.
    fn is_remote(&self) -> bool;
}
