//! The aggregates that a feature can take.
//!
//! Each is a file in `functions`, and a line in the list there. It gives its name and types
//! ([`function::AggregateFunction`]) and one mergeable state ([`fold::Fold`]). From that state come
//! both ways of computing it:
//!
//! - Training sets and refreshes have all events in order, and merge the states over each label's
//!   window (`windows`).
//! - Streams get events in any order, and keep a tree of states for each key (`feature_state`).
//!
//! Most states are one of two sorts, which `numeric` and `ranked` provide.

mod aggregate;
mod evaluator;
mod feature_state;
mod fold;
mod function;
mod functions;
mod numeric;
mod ranked;
#[cfg(test)]
mod tests;
mod windows;

pub use self::aggregate::Aggregate;
pub use self::feature_state::{FeatureState, SHARDS};
pub use self::fold::Events;
pub use self::function::AggregateParameter;
pub use self::ranked::sort_keys;
pub use self::windows::{AggregateInput, Windows};
