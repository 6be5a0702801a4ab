//! What one join computes: groups of features, and the columns that each reads.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::DFSchemaRef;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tarn_common::wire::SerializedColumns;
use tarn_common::{Error, Result};
use tarn_windows::{Grid, Micros, Window};

use crate::aggregates::Aggregate;

/// The index of `item` in `items`, where it is added if it is new.
pub fn index_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    if let Some(index) = items.iter().position(|other| *other == item) {
        return index;
    }
    items.push(item);
    items.len() - 1
}

/// Which labels a join makes for itself. Their columns are the keys and then the time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum OwnLabels {
    /// One for each entity that has an event, at this time.
    At(Micros),
    /// One for each entity and each end of a window that holds one of its events.
    WindowEnds(WindowEnds),
}

/// The ends of the windows on a grid.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WindowEnds {
    /// The first and the last end, which are on the grid. The first may be [`Micros::MIN`].
    pub first: Micros,
    pub last: Micros,
    pub period: Micros,
    pub offset: Micros,
    /// How long after a window's end it becomes visible, which is the time of its label.
    pub delay: Micros,
    pub reaches: Vec<Reach>,
}

/// How long the events that pass a filter stay in a window. The indices are those of a
/// [`Measure`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reach {
    pub duration: Micros,
    pub filter: Option<usize>,
    pub error: Option<usize>,
}

/// The features of a source that share their entity, their time and their order. Numbers are
/// indices of the join's inputs' columns.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct MeasureGroup {
    pub label_keys: Vec<usize>,
    pub label_time: usize,
    pub event_keys: Vec<usize>,
    pub event_time: usize,
    /// The event columns that are kept until their bucket is evaluated. The indices below, and
    /// those of the measures, are into these.
    pub carried: Vec<usize>,
    /// The columns that order events of the same key and time, if any measure depends on the order.
    pub tie_break: Vec<usize>,
    pub measures: Vec<Measure>,
    /// Set in the first group of a join whose input has no labels, and that makes its own.
    pub own_labels: Option<OwnLabels>,
}

/// One feature of a [`MeasureGroup`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measure {
    pub aggregate: Aggregate,
    #[serde(with = "SentWindow")]
    pub window: Window,
    /// `None` is `*`.
    pub input: Option<usize>,
    /// A boolean that an event must pass.
    pub filter: Option<usize>,
    /// The message of each event for which the input or the filter could not be computed. Such an
    /// event is an error only if a label's window holds it.
    pub error: Option<usize>,
    #[serde(serialize_with = "write_field", deserialize_with = "read_field")]
    pub field: FieldRef,
}

/// What a join computes. The logical node and the operator share it.
#[derive(Debug)]
pub struct Join {
    pub groups: Vec<MeasureGroup>,
    pub schema: DFSchemaRef,
    /// The groups as `EXPLAIN` shows them.
    pub description: String,
}

/// The kernel's crate has no dependencies, so its types are described here.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Window")]
struct SentWindow {
    duration: Option<Micros>,
    #[serde(serialize_with = "write_grid", deserialize_with = "read_grid")]
    grid: Option<Grid>,
    delay: Micros,
}

fn write_grid<S: Serializer>(grid: &Option<Grid>, serializer: S) -> Result<S::Ok, S::Error> {
    grid.map(|grid| (grid.period, grid.offset))
        .serialize(serializer)
}

fn read_grid<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Grid>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|(period, offset)| Grid { period, offset }))
}

fn write_field<S: Serializer>(field: &FieldRef, serializer: S) -> Result<S::Ok, S::Error> {
    SerializedColumns::of_fields(vec![Arc::clone(field)]).serialize(serializer)
}

fn read_field<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FieldRef, D::Error> {
    Ok(Arc::clone(
        &SerializedColumns::deserialize(deserializer)?.fields()[0],
    ))
}

impl Measure {
    /// Says in `error` which feature it is about.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!(
            "feature {}",
            self.field.name().trim_start_matches('#')
        ))
    }
}
