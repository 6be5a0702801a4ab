//! The join in a serializable form, so that another process can run it.

use datafusion::common::Result;
use datafusion::logical_expr::{Extension, LogicalPlan, LogicalPlanBuilder};
use serde::{Deserialize, Serialize};

use super::MeasureGroup;
use super::group::index_or_push;
use super::node::{PointInTimeNode, extension, join};

/// A point-in-time join without its inputs.
#[derive(Debug, Serialize, Deserialize)]
pub struct SerializedJoin(Vec<MeasureGroup>);

impl SerializedJoin {
    /// `None` for another kind of node.
    pub fn of(node: &Extension) -> Option<Self> {
        node.node
            .as_any()
            .downcast_ref::<PointInTimeNode>()
            .map(|node| Self(node.join.0.groups.clone()))
    }

    /// The entity's columns in the labels and in the events, unless there are several entities.
    pub fn keys(&self) -> Option<(&[usize], &[usize])> {
        let first = self.0.first()?;
        self.0
            .iter()
            .all(|group| same_entity(first, group))
            .then_some((&first.label_keys, &first.event_keys))
    }

    /// Rewrites the join as a chain of joins that gives the same rows. Each has one entity, and
    /// reads only the event columns that its groups use.
    pub fn by_entity(&self, labels: LogicalPlan, events: &LogicalPlan) -> Result<LogicalPlan> {
        self.0
            .chunk_by(same_entity)
            .try_fold(labels, |labels, groups| {
                let mut groups = groups.to_vec();
                let mut used = Vec::new();
                for group in &mut groups {
                    for column in group
                        .event_keys
                        .iter_mut()
                        .chain([&mut group.event_time])
                        .chain(&mut group.carried)
                    {
                        *column = index_or_push(&mut used, *column);
                    }
                }
                join(
                    labels,
                    LogicalPlanBuilder::from(events.clone())
                        .select(used)?
                        .build()?,
                    groups,
                )
            })
    }

    /// Makes the logical node again, over these inputs.
    pub fn rebuild(self, labels: LogicalPlan, events: LogicalPlan) -> Result<Extension> {
        extension(labels, events, self.0)
    }
}

fn same_entity(a: &MeasureGroup, b: &MeasureGroup) -> bool {
    (&a.label_keys, &a.event_keys) == (&b.label_keys, &b.event_keys)
}
