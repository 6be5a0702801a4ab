//! The table functions that read features, and look-ups without a query.

mod compute;
mod functions;
mod lookup;
mod offline;
mod online;
mod online_set;
mod training_set;

pub use self::functions::{help, plan_feature_call, signatures};
pub use self::lookup::OnlineLookup;
pub use self::online_set::{KEY_COUNT, NOTHING_KEY, SCHEMA_KEY, SetReader, header, store_error};
pub use self::training_set::scoring_set;
