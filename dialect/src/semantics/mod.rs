//! The deliberate differences between Tarn's SQL and DataFusion's. Unlike the workarounds, these
//! stay whatever DataFusion fixes.

mod aggregates;
mod bits;
mod dates;
mod decimals;
mod division;
mod extremes;
mod guards;
mod interval_items;
mod interval_keys;
mod intervals;
mod nested;
mod overflow;
mod pinned_filters;
mod row_wise;
mod shared_rows;
mod signed_counts;
mod time;
mod types;
mod volatile_operands;

pub use self::aggregates::{cast_null_argument, corrected_aggregate};
pub use self::bits::IntegerBits;
pub use self::dates::KeepHours;
pub use self::decimals::{DecimalLiterals, compare_exactly, keep_long_operands};
pub use self::division::{Divide, Division};
pub use self::extremes::extremes;
pub use self::guards::{Risk, guard_filtered_arguments, guard_join_keys, risk};
pub use self::interval_keys::{keep_distinct_intervals, key_by_length};
pub use self::intervals::{ScaledIntervals, compare_by_length, interval_functions};
pub use self::nested::FieldCase;
pub use self::overflow::{CheckedArithmetic, check_overflow, overflow};
pub use self::pinned_filters::{is_pinned, push_down_filters};
pub use self::row_wise::{changing_call, row_wise};
pub use self::shared_rows::{
    SharedRows, SharedRowsPlanner, TABLE_FUNCTION_NODE, is_shared, read_twice,
};
pub use self::signed_counts::count_as_bigint;
pub use self::time::{
    UTC, declared_casts, from_seconds, in_microseconds, through_utc, to_microseconds,
};
pub use self::types::SqlTypes;
pub use self::volatile_operands::hoist_volatile_operands;
