//! The deliberate differences between Tarn's SQL and DataFusion's. Unlike the workarounds, these
//! stay whatever DataFusion fixes.

mod aggregates;
mod dates;
mod decimals;
mod division;
mod function_filters;
mod intervals;
mod nested;
mod overflow;
mod row_wise;
mod time;
mod types;

pub use self::aggregates::{cast_null_argument, corrected_aggregate};
pub use self::dates::KeepHours;
pub use self::decimals::DecimalLiterals;
pub use self::division::{Divide, Division};
pub use self::function_filters::PushDownFilters;
pub use self::intervals::{ScaledIntervals, compare_by_length, interval_functions, sort_by_length};
pub use self::nested::FieldCase;
pub use self::overflow::{CheckedArithmetic, check_overflow};
pub use self::row_wise::{changing_call, row_wise};
pub use self::time::{UTC, declared_casts, from_seconds, in_microseconds, through_utc};
pub use self::types::SqlTypes;
