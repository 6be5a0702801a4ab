//! The features and materializations in memory, and which depends on which.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;

use tarn_common::Name;

use crate::host::ObjectKind;
use crate::stored::{Feature, Materialization, RunReport};

/// A feature or a materialization.
#[derive(Clone)]
pub enum StoredObject {
    Feature(Feature),
    Materialization(Materialization),
}

impl StoredObject {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Feature(_) => ObjectKind::Feature,
            Self::Materialization(_) => ObjectKind::Materialization,
        }
    }

    pub fn name(&self) -> &Name {
        match self {
            Self::Feature(feature) => &feature.name,
            Self::Materialization(materialization) => &materialization.name,
        }
    }

    pub fn as_feature(&self) -> Option<&Feature> {
        if let Self::Feature(feature) = self {
            Some(feature)
        } else {
            None
        }
    }

    pub fn as_materialization(&self) -> Option<&Materialization> {
        if let Self::Materialization(materialization) = self {
            Some(materialization)
        } else {
            None
        }
    }

    /// Whether it refers to `other` directly. A feature's source can call a feature, or read an
    /// offline table.
    fn uses(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Feature(feature), Self::Feature(Feature { name, .. })) => {
                feature.definition.inputs().contains(&name)
                    || source_names(feature, "feature").any(|own| own == name)
            }
            (Self::Feature(feature), Self::Materialization(stored)) => {
                source_names(feature, "table")
                    .any(|own| stored.offline.iter().any(|table| table.name == *own))
            }
            (Self::Materialization(stored), Self::Feature(feature)) => {
                stored.features.contains(&feature.name)
            }
            (Self::Materialization(_), Self::Materialization(_)) => false,
        }
    }
}

fn source_names<'a>(feature: &'a Feature, kind: &'a str) -> impl Iterator<Item = &'a Name> {
    let targets = feature
        .windowed()
        .into_iter()
        .flat_map(move |windowed| windowed.source.bindings.targets_of(kind));
    targets.map(|target| &target.name)
}

#[derive(Default)]
pub struct MemoryObjects {
    /// Oldest first.
    pub all: Vec<StoredObject>,
    /// The reports of each materialization, by the key of its full name.
    pub runs: BTreeMap<String, Vec<RunReport>>,
    /// The `uid` of a materialization and one of its runs, for each query that reads that run.
    pub held_runs: Vec<Weak<(String, u32)>>,
}

impl MemoryObjects {
    fn position(&self, kind: ObjectKind, full_name: &Name) -> Option<usize> {
        self.all
            .iter()
            .position(|object| object.kind() == kind && object.name() == full_name)
    }

    pub fn get(&self, kind: ObjectKind, full_name: &Name) -> Option<&StoredObject> {
        Some(&self.all[self.position(kind, full_name)?])
    }

    /// Adds an object, or puts it in the place of the one with its name.
    pub fn put(&mut self, object: StoredObject) {
        match self.position(object.kind(), object.name()) {
            Some(position) => self.all[position] = object,
            None => self.all.push(object),
        }
    }

    pub fn remove(&mut self, kind: ObjectKind, full_name: &Name) -> Option<StoredObject> {
        Some(self.all.remove(self.position(kind, full_name)?))
    }

    /// All that depends on an object, directly or not, oldest first.
    pub fn dependants(&self, kind: ObjectKind, full_name: &Name) -> Vec<&StoredObject> {
        let mut found = BTreeSet::new();
        let mut pending = Vec::from_iter(self.position(kind, full_name));
        while let Some(used) = pending.pop() {
            let users = (0..self.all.len()).filter(|&user| self.all[user].uses(&self.all[used]));
            pending.extend(users.filter(|&user| found.insert(user)));
        }
        found
            .into_iter()
            .map(|position| &self.all[position])
            .collect()
    }
}
