//! The point-in-time join: labels in, labels with their feature values out.
//!
//! One operator reads one source, once, for all the features over it.
//!
//! 1. `run` reads the labels, which tell it the keys and the times that matter, then the events.
//! 2. `buckets` spreads both by a hash of their key, spilling past the memory limit.
//! 3. `evaluate` takes a bucket at a time, small enough for the CPU's cache, and puts it in order.
//! 4. `measure` computes each feature with the window kernel.

mod buckets;
mod codec;
mod demand;
mod evaluate;
mod keys;
mod measure;
mod node;
mod operator;
mod run;
mod scatter;

use datafusion::arrow::datatypes::FieldRef;
use serde::{Deserialize, Serialize};
use tarn_windows::Window;

pub use self::codec::SentJoin;
pub use self::keys::{as_key, event_time, event_time_function, holding, instants, is_time};
pub use self::node::{JoinPlanner, join};
use crate::define::Aggregate;

/// The features of a source that share their entity, their time and their order. Numbers are
/// indices of the join's inputs' columns.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Group {
    pub label_keys: Vec<usize>,
    pub label_time: usize,
    pub event_keys: Vec<usize>,
    pub event_time: usize,
    /// The event columns that are kept until their bucket is evaluated. The indices below, and
    /// those of the measures, are into these.
    pub carried: Vec<usize>,
    /// What orders events that share a key and a time, if any measure can tell.
    pub tie_break: Vec<usize>,
    pub measures: Vec<Measure>,
}

/// One feature of a [`Group`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measure {
    pub aggregate: Aggregate,
    #[serde(with = "codec::SentWindow")]
    pub window: Window,
    /// `None` is `*`.
    pub input: Option<usize>,
    /// A boolean that an event must pass.
    pub filter: Option<usize>,
    #[serde(with = "codec::field")]
    pub field: FieldRef,
}
