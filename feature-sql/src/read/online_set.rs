//! Reading one set of online features, from a store or from a stream's memory.
//!
//! In a store, a key is the entity columns as a row of cells, and a value is the features. Two keys
//! that no row can have hold the Arrow schema of both, and the values of an entity without events.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::arrow::ipc::reader::StreamReader;
use tarn_common::rows::{EncodedRows, decode_rows, encode_rows};
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_online::{OnlineStore, Snapshot};
use tarn_windows::Micros;

use crate::host::{Host, Lease};
use crate::stored::{Materialization, OnlineSet};
use crate::streaming::StreamingValues;

/// The entry of the stored schema's metadata that has the number of entity columns.
pub const KEY_COUNT: &str = "tarn.keys";

/// The reserved key whose value is the set's Arrow schema.
pub const SCHEMA_KEY: &[u8] = &[0xff];

/// The reserved key whose value is the features of an entity without events.
pub const NOTHING_KEY: &[u8] = &[0xfe];

/// An online store's error as one of Tarn's.
pub fn store_error(error: tarn_online::Error) -> Error {
    let kind = if matches!(error, tarn_online::Error::Superseded) {
        ErrorKind::Conflict
    } else {
        ErrorKind::Storage
    };
    Error::of_kind(kind, error.to_string())
}

/// Reads a set's columns, the number of its entity columns, and the encoded values of an entity
/// without events.
pub fn header(
    store: &dyn OnlineStore,
    snapshot: &Snapshot,
) -> Result<(Fields, usize, Vec<u8>), tarn_online::Error> {
    let mut found = snapshot
        .read(store, &[SCHEMA_KEY, NOTHING_KEY])?
        .into_iter()
        .flatten();
    let header = found.next().and_then(|schema| {
        let schema = StreamReader::try_new(schema.as_slice(), None)
            .ok()?
            .schema();
        Some((
            schema.fields().clone(),
            schema.metadata().get(KEY_COUNT)?.parse().ok()?,
            found.next()?,
        ))
    });
    header.ok_or(tarn_online::Error::Missing)
}

/// One run of a set in a store.
pub struct StoredSet {
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    materialization: Name,
    /// The encoded values of an entity without events.
    pub nothing: Vec<u8>,
    /// Keeps a refresh from deleting this run's values while they are read.
    _hold: Option<Lease>,
}

impl StoredSet {
    /// Names the materialization in a store's error, and says how to repair lost values.
    fn failed(materialization: &Name, error: tarn_online::Error) -> Error {
        let advice = matches!(
            error,
            tarn_online::Error::Missing | tarn_online::Error::Damaged
        )
        .then(|| format!("REFRESH MATERIALIZATION {materialization} writes them again"));
        store_error(error)
            .within(format_args!("materialization {materialization}"))
            .with_help(advice)
    }

    /// Calls `visit` with the key and the value of each entity.
    pub fn each_entity(&self, visit: &mut dyn FnMut(&[u8], Vec<u8>)) -> Result<()> {
        let scanned = self.snapshot.scan(&*self.store, &mut |key, value| {
            if key != SCHEMA_KEY && key != NOTHING_KEY {
                visit(key, value);
            }
        });
        scanned.map_err(|error| Self::failed(&self.materialization, error))
    }
}

/// Looks up keys in one set.
pub struct SetReader {
    /// The entity columns, and then the features under the names of their
    /// [`Feature::column`](crate::Feature::column).
    fields: Fields,
    key_count: usize,
    /// The time that the values stand for. `None` for streaming values, which are as of each read.
    pub as_of: Option<Micros>,
    location: SetLocation,
}

/// Where the values of a set are kept.
enum SetLocation {
    Stored(StoredSet),
    Streaming(Arc<StreamingValues>),
}

impl SetReader {
    /// Opens a set in its store, as `run` left it. The reader keeps `hold` until it is dropped.
    pub fn open(
        host: &dyn Host,
        run: &Materialization,
        set: &OnlineSet,
        hold: Option<Lease>,
    ) -> Result<Self> {
        let store = host.online_store(run.store.as_deref())?;
        let snapshot = run.snapshot(&set.token);
        let (fields, key_count, nothing) =
            header(&*store, &snapshot).map_err(|error| StoredSet::failed(&run.name, error))?;
        let location = SetLocation::Stored(StoredSet {
            store,
            snapshot,
            materialization: run.name.clone(),
            nothing,
            _hold: hold,
        });
        Ok(Self {
            fields,
            key_count,
            as_of: Some(run.as_of),
            location,
        })
    }

    /// A reader of a streaming set's values in memory.
    pub fn of_streaming(live: Arc<StreamingValues>) -> Result<Self> {
        let (fields, key_count) = live.columns()?;
        Ok(Self {
            fields,
            key_count,
            as_of: None,
            location: SetLocation::Streaming(live),
        })
    }

    /// The set in its store, unless it is a streaming set.
    pub fn stored(&self) -> Option<&StoredSet> {
        if let SetLocation::Stored(stored) = &self.location {
            Some(stored)
        } else {
            None
        }
    }

    /// Whether a read waits for the network.
    pub fn is_remote(&self) -> bool {
        self.stored().is_some_and(|stored| stored.store.is_remote())
    }

    /// The entity columns.
    pub fn keys(&self) -> &[FieldRef] {
        &self.fields[..self.key_count]
    }

    /// The feature columns.
    pub fn values(&self) -> &[FieldRef] {
        &self.fields[self.key_count..]
    }

    /// The chosen [`Self::values`] for each row of `keys`, which have the types of [`Self::keys`].
    pub fn read(&self, keys: &[ArrayRef], chosen: &[usize], now: Micros) -> Result<Vec<ArrayRef>> {
        match &self.location {
            SetLocation::Stored(StoredSet {
                store,
                snapshot,
                materialization,
                nothing,
                ..
            }) => {
                let keys = EncodedRows::of(keys)?;
                let found = snapshot.read(&**store, &Vec::from_iter(keys.iter()));
                let found = found.map_err(|error| StoredSet::failed(materialization, error))?;
                decode_rows(
                    found
                        .iter()
                        .map(|value| value.as_deref().unwrap_or(nothing)),
                    self.values(),
                    chosen,
                )
            }
            SetLocation::Streaming(values) => {
                values.read(&self.fields, &encode_rows(keys)?, chosen, now)
            }
        }
    }
}
