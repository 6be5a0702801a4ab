//! Materializations: feature values computed ahead, into the offline and online stores.
//!
//! A `run` writes all its data first, where no reader looks, and then replaces one
//! [`Materialization`] record. Readers follow that record. It also has the versions of the tables
//! that the run read, from which `changes` finds what the next run must compute again.

mod changes;
mod check;
mod create;
mod offline;
mod online;
mod report;
mod run;
mod syntax;
mod trigger;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_common::{ErrorKind, Name, Result};
use tarn_online::{Set, Snapshot};
use tarn_windows::Micros;

pub use self::changes::{SourceState, changed_rows, in_place_of, scans};
pub use self::check::check;
pub use self::offline::{OfflineRows, WINDOW_END};
pub use self::online::Reader;
pub use self::report::{Run, describe_materializations, show_runs};
pub use self::run::run_if_due;
pub use self::syntax::{Materialize, Refresh};
pub use self::trigger::{Trigger, pause};
use crate::Feature;
use crate::define::{Windowed, stored};
use crate::host::Host;

/// A materialization as its last run left it. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Materialization {
    /// Its full name.
    pub name: Name,
    /// What its sets in the online store belong to. No other materialization ever has it.
    pub uid: String,
    /// The features that it stores, by full name.
    pub features: Vec<Name>,
    /// Counts from 1.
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
    /// What runs it, beside `REFRESH`.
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
    /// What the run wrote.
    pub version: TableVersion,
    /// What the run read, if that has versions.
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
    /// Changes whenever the set is computed in full.
    pub token: String,
    /// In the order of its values.
    pub(crate) features: Vec<Name>,
    /// What the run read, if that has versions. A paused stream stays at it.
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

    fn snapshot(&self, token: &str) -> Snapshot {
        Snapshot { set: Set { owner: self.uid.clone(), token: token.into() }, run: self.run }
    }
}

/// Features that are stored together.
pub type Together<'a> = [(&'a Feature, &'a Windowed)];

/// The windowed ones among `features`.
pub fn together(features: &[Feature]) -> Vec<(&Feature, &Windowed)> {
    features.iter().filter_map(|feature| Some((feature, feature.windowed()?))).collect()
}

/// The features that have these full names.
pub fn all_stored(host: &dyn Host, names: &[Name]) -> Result<Vec<Feature>> {
    names.iter().map(|name| stored(host, name)).collect()
}

/// The features by `key`, in the order in which each key first occurs.
fn grouped(features: &[Feature], key: impl Fn(&Windowed) -> String) -> Vec<Vec<(&Feature, &Windowed)>> {
    let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
    for (feature, windowed) in together(features) {
        let place = *places.entry(key(windowed)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push((feature, windowed));
    }
    groups
}

/// The materialization that the caller means by `name`.
fn find(host: &dyn Host, name: &Name) -> Result<Materialization> {
    let missing = || name.error(format!("materialization {name} does not exist")).with_kind(ErrorKind::Missing);
    host.materialization(name)?.ok_or_else(missing)
}
