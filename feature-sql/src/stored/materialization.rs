//! A materialization as it is stored. The JSON of these types is part of the warehouse format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_common::Name;
use tarn_online::{Set, Snapshot};
use tarn_windows::Micros;

use super::trigger::Trigger;

/// A materialization as its last run left it. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Materialization {
    /// Its full name.
    pub name: Name,
    /// A unique id that no other materialization ever has. It owns the sets in the online store.
    pub uid: String,
    /// The features that it stores, by full name.
    pub features: Vec<Name>,
    /// The number of the last run, counting from 1.
    pub run: u32,
    /// The time that the values stand for.
    pub as_of: Micros,
    /// When the run began.
    pub ran_at: Micros,
    /// Its tables; none unless it is `OFFLINE`.
    pub offline: Vec<OfflineTable>,
    /// Its sets; none unless it is `ONLINE`.
    pub online: Vec<OnlineSet>,
    /// The online store, unless it is the embedded one.
    pub store: Option<String>,
    /// The trigger that runs it automatically. `REFRESH` runs it with or without one.
    pub trigger: Option<Trigger>,
    /// Whether the trigger is off.
    pub paused: bool,
    /// When the trigger fires next, if nothing else happens.
    pub due: Option<Micros>,
}

/// One of a materialization's read-only tables.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OfflineTable {
    /// Its full name.
    pub name: Name,
    /// The features in its columns.
    pub features: Vec<Name>,
    /// The version of the table that the run wrote.
    pub version: TableVersion,
    /// The state of the source that the run read, if the source has versions.
    pub(crate) source: Option<SourceState>,
}

/// One state of a table, in the host's terms.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableVersion {
    /// Which table.
    pub table: String,
    /// Which of its states.
    pub version: u64,
}

/// The online features of one source and entity, which are kept together.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OnlineSet {
    /// The set's id in the store. It changes whenever the set is computed in full.
    pub token: String,
    /// The set's features, in the order of its values.
    pub(crate) features: Vec<Name>,
    /// The state of the source that the run read, if the source has versions. A paused stream stays
    /// at this state.
    pub(crate) source: Option<SourceState>,
}

impl Materialization {
    /// Whether it holds its features online.
    pub fn is_online(&self) -> bool {
        !self.online.is_empty()
    }

    /// Whether its values are kept in memory, and follow their source.
    pub fn is_streaming(&self) -> bool {
        self.trigger == Some(Trigger::Streaming)
    }

    /// The record to store when this run commits over `stored`, or `None` if it must not commit.
    ///
    /// A run must directly follow the stored one, and only the first run may find no record. So of
    /// two concurrent runs, only one commits.
    pub fn committed_over(&self, stored: Option<&Self>) -> Option<Self> {
        match stored {
            None => (self.run == 1).then(|| self.clone()),
            // A PAUSE or a RESUME while it ran still holds.
            Some(last) => (last.uid == self.uid && last.run + 1 == self.run).then(|| Self {
                paused: last.paused,
                ..self.clone()
            }),
        }
    }

    /// One of its sets in the online store, as of this run.
    pub(crate) fn snapshot(&self, token: &str) -> Snapshot {
        Snapshot {
            set: Set {
                owner: self.uid.clone(),
                token: token.into(),
            },
            run: self.run,
        }
    }
}

/// The column of an offline table that has the end of each window.
pub const WINDOW_END: &str = "window_end";

/// Goes up with each release in which some SQL gives another result. A refresh does not build on
/// values of another number.
pub const SEMANTICS: u32 = 1;

/// The versions of everything that decides a source's rows. Its JSON is part of the warehouse
/// format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceState {
    /// The identity and revision of each view.
    pub views: Vec<(i64, i64)>,
    pub tables: Vec<TableVersion>,
    /// The fingerprint of each table, from [`contents_of`](crate::Versions::contents_of). Versions
    /// alone are not enough: a table that is restored from a backup reuses their numbers.
    #[serde(default)]
    pub contents: BTreeMap<String, u64>,
    /// The [`SEMANTICS`] under which the rows were computed.
    #[serde(default)]
    pub semantics: u32,
}
