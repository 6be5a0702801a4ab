//! Materializations: feature values computed ahead, into the offline and online stores.
//!
//! A run writes all its data first, where no reader looks, and then replaces one
//! [`Materialization`] record. Readers follow that record.

mod codec;
mod offline;
mod online;
mod run;
mod syntax;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, TimestampMicrosecondArray};
pub use online::SnapshotReader;
use serde::{Deserialize, Serialize};
pub use syntax::{Materialize, Refresh};
use tarn_online::Snapshot;
use tarn_udtf::{Name, Outcome, Result, text_column};
use tarn_windows::Micros;

use crate::define::join;
use crate::host::Host;

/// A materialization as its last run left it. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Materialization {
    /// Its full name.
    pub name: Name,
    /// What its snapshots in the online store belong to. No other materialization ever has it.
    pub uid: String,
    /// The features that it stores, by full name.
    pub features: Vec<Name>,
    /// Counts from 1.
    pub run: u32,
    /// The time that the values stand for.
    pub as_of: Micros,
    /// Its tables; none unless it is `OFFLINE`.
    pub offline: Vec<OfflineTable>,
    /// Its snapshots; none unless it is `ONLINE`.
    online: Vec<OnlineSet>,
}

/// One of a materialization's read-only tables.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OfflineTable {
    /// Its full name.
    pub name: Name,
    /// The features in its columns.
    pub features: Vec<Name>,
    /// What the run wrote.
    pub version: TableVersion,
}

/// One state of a table, in the host's terms.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableVersion {
    /// Which table.
    pub location: String,
    /// Which of its states.
    pub version: u64,
}

/// The features that share a snapshot, in the order of its values.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct OnlineSet {
    token: String,
    features: Vec<Name>,
}

impl Materialization {
    /// Whether it holds its features online.
    pub fn is_online(&self) -> bool {
        !self.online.is_empty()
    }

    fn snapshot(&self, set: &OnlineSet) -> Snapshot {
        Snapshot { owner: self.uid.clone(), run: self.run, token: set.token.clone() }
    }

    /// The snapshot that holds a feature, and its place among the values.
    pub(crate) fn locate(&self, feature: &Name) -> Option<(Snapshot, usize)> {
        self.online
            .iter()
            .find_map(|set| Some((self.snapshot(set), set.features.iter().position(|name| name == feature)?)))
    }

    /// A row for each feature and store.
    fn report(&self) -> Result<Outcome> {
        let mut rows = Vec::new();
        for feature in &self.features {
            rows.extend(
                self.offline
                    .iter()
                    .filter(|table| table.features.contains(feature))
                    .map(|table| (feature, "offline", &table.name)),
            );
            rows.extend(self.is_online().then_some((feature, "online", &self.name)));
        }
        Outcome::rows([
            ("feature", text_column(&rows, |row| row.0.base().to_owned())),
            ("store", text_column(&rows, |row| row.1.to_owned())),
            ("target", text_column(&rows, |row| row.2.to_string())),
            ("as_of", instants(rows.iter().map(|_| self.as_of))),
        ])
    }
}

fn instants(times: impl Iterator<Item = Micros>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC"))
}

pub fn show(host: &dyn Host, schema: Option<&Name>) -> Result<Outcome> {
    let all = host.list_materializations(schema)?;
    let flags = |flag: fn(&Materialization) -> bool| {
        Arc::new(all.iter().map(|each| Some(flag(each))).collect::<BooleanArray>()) as ArrayRef
    };
    Outcome::rows([
        ("name", text_column(&all, |each| each.name.base().to_owned())),
        ("features", text_column(&all, |each| join(each.features.iter().map(Name::base)))),
        ("offline", flags(|each| !each.offline.is_empty())),
        ("online", flags(Materialization::is_online)),
        (
            "offline_tables",
            text_column(&all, |each| {
                (!each.offline.is_empty()).then(|| join(each.offline.iter().map(|table| &table.name)))
            }),
        ),
        ("as_of", instants(all.iter().map(|each| each.as_of))),
    ])
}
