//! Online stores: the current feature values of each entity, by key.
//!
//! A store holds [`Snapshot`]s. One is written whole and never changed; it becomes visible when a
//! catalog row names it, so readers see one run or the next. Keys and values are opaque bytes.

mod embedded;

pub use embedded::EmbeddedStore;

/// Names one immutable set of values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The materialization that wrote it.
    pub owner: String,
    /// The owner's run.
    pub run: u32,
    /// Tells it from the run's other snapshots, and from those of a rival attempt at the run.
    pub token: String,
}

/// What a snapshot holds for some keys.
#[derive(Debug, PartialEq, Eq)]
pub struct Found {
    /// The header that the snapshot was created with.
    pub header: Vec<u8>,
    /// For each key, its value if it has one.
    pub values: Vec<Option<Vec<u8>>>,
}

/// Why a store could not answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The snapshot is not there, as in a store that was wiped.
    #[error("the online store does not hold these values")]
    Missing,
    /// A newer version of Tarn wrote the store.
    #[error("the online store has format version {0}, which needs a newer Tarn")]
    Format(i32),
    /// The store failed.
    #[error("online store: {0}")]
    Storage(Box<dyn std::error::Error + Send + Sync>),
}

/// Somewhere to keep snapshots. Each call blocks, and what it wrote is durable when it returns.
pub trait OnlineStore: Send + Sync {
    /// Writes a snapshot whole or not at all. Keys are distinct; `header` describes the values.
    fn write(&self, snapshot: &Snapshot, header: &[u8], rows: Vec<(Vec<u8>, Vec<u8>)>) -> Result<(), Error>;

    /// Looks up `keys`.
    fn read(&self, snapshot: &Snapshot, keys: &[&[u8]]) -> Result<Found, Error>;

    /// Removes the snapshots of `owner` for which `unused` answers true.
    fn remove(&self, owner: &str, unused: &dyn Fn(&Snapshot) -> bool) -> Result<(), Error>;
}
