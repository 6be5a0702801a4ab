//! The point-in-time join: labels in, labels with their feature values out.
//!
//! One operator reads one source, once, for all the features over it.
//!
//! 1. `run` reads the labels, which tell it the keys and the times that matter, then the events.
//! 2. `buckets` spreads both by a hash of their key, spilling past the memory limit.
//! 3. `tasks` joins small buckets and splits large ones, so that each task fits in memory.
//! 4. `evaluate` puts the rows of a task in order.
//! 5. `measure` computes each feature with its aggregate.
//!
//! `text_ids` turns keys that are text into numbers. For a materialization, `own_labels` makes the
//! labels from the events.

mod buckets;
mod codec;
mod demand;
mod evaluate;
mod group;
mod keys;
mod long_rows;
mod measure;
mod node;
mod operator;
mod own_labels;
mod run;
mod scatter;
mod tasks;
mod text_ids;

pub use self::codec::SerializedJoin;
pub use self::group::{Measure, MeasureGroup, OwnLabels, Reach, WindowEnds, index_or_push};
pub use self::keys::{
    as_key, event_time, event_time_function, holding, instant_type, instants, is_time,
};
pub use self::long_rows::KeepLongRows;
pub use self::node::{JoinPlanner, join};
