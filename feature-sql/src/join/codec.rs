//! The join on its way to another process.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Extension, LogicalPlan, LogicalPlanBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tarn_windows::{Grid, Micros, Window};

use super::Group;
use super::node::{PointInTimeNode, extension, join};

/// A point-in-time join without its inputs.
#[derive(Debug, Serialize, Deserialize)]
pub struct SentJoin(Vec<Group>);

impl SentJoin {
    /// `None` for another kind of node.
    pub fn of(node: &Extension) -> Option<Self> {
        node.node.as_any().downcast_ref::<PointInTimeNode>().map(|node| Self(node.join.0.groups.clone()))
    }

    /// The entity's columns in the labels and in the events, unless there are several entities.
    pub fn keys(&self) -> Option<(&[usize], &[usize])> {
        let first = self.0.first()?;
        self.0.iter().all(|group| same_entity(first, group)).then_some((&first.label_keys, &first.event_keys))
    }

    /// The same rows from a chain of joins that have one entity each, and only its events' columns.
    pub fn by_entity(&self, labels: LogicalPlan, events: &LogicalPlan) -> Result<LogicalPlan> {
        self.0.chunk_by(same_entity).try_fold(labels, |labels, groups| {
            let (mut groups, mut used) = (groups.to_vec(), Vec::new());
            for group in &mut groups {
                for column in group.event_keys.iter_mut().chain([&mut group.event_time]).chain(&mut group.carried) {
                    *column = crate::read::place(&mut used, *column);
                }
            }
            join(labels, LogicalPlanBuilder::from(events.clone()).select(used)?.build()?, groups)
        })
    }

    /// The node again.
    pub fn rebuild(self, labels: LogicalPlan, events: LogicalPlan) -> Result<Extension> {
        extension(labels, events, self.0)
    }
}

fn same_entity(a: &Group, b: &Group) -> bool {
    (&a.label_keys, &a.event_keys) == (&b.label_keys, &b.event_keys)
}

/// The kernel's crate has no dependencies, so its types are described here.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Window")]
pub struct SentWindow {
    duration: Option<Micros>,
    #[serde(serialize_with = "write_grid", deserialize_with = "read_grid")]
    grid: Option<Grid>,
    delay: Micros,
}

fn write_grid<S: Serializer>(grid: &Option<Grid>, serializer: S) -> Result<S::Ok, S::Error> {
    grid.map(|grid| (grid.period, grid.offset)).serialize(serializer)
}

fn read_grid<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Grid>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|(period, offset)| Grid { period, offset }))
}

/// A field, for `#[serde(with)]`.
pub mod field {
    use datafusion::arrow::datatypes::FieldRef;
    use tarn_common::wire::Columns;

    use super::{Arc, Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(field: &FieldRef, serializer: S) -> Result<S::Ok, S::Error> {
        Columns::of_fields(vec![Arc::clone(field)]).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FieldRef, D::Error> {
        Ok(Arc::clone(&Columns::deserialize(deserializer)?.fields()[0]))
    }
}
