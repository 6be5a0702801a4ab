//! From definitions to logical plans: what creating, reading and materializing features all need.

mod changes;
mod derived;
mod execute;
mod find;
mod inlined;
mod needs;
mod source;
mod value_type;
mod windows;

pub use self::changes::{ChangedRows, changed_rows, in_place_of, scans, source_state, versions_of};
pub use self::derived::request_type;
pub use self::execute::{collected, column, streamed};
pub use self::find::{
    all_stored, find_all, find_materialization, find_one, parse_pattern, serving, stored_feature,
};

pub use self::needs::Needs;
pub use self::source::{SourcePlan, SourceUse};
pub use self::value_type::{KnownTypes, Siblings, sibling_or_stored, type_of, value_type};
pub use self::windows::{
    Labels, VISIBLE_AT, at_one_time, at_window_ends, events_of, key_column, with_windows,
};
