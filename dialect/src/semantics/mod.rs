//! Where Tarn means something else than DataFusion on purpose. No upgrade makes these files go.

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

pub use self::aggregates::{corrected, of_typed_nulls};
pub use self::dates::KeepHours;
pub use self::decimals::DecimalLiterals;
pub use self::division::{Divide, Division};
pub use self::function_filters::PushDownFilters;
pub use self::intervals::{ScaledIntervals, by_length, interval_functions, sorted_by_length};
pub use self::nested::FieldCase;
pub use self::overflow::{Checked, checked};
pub use self::row_wise::{changing_call, row_wise};
pub use self::time::{UTC, declared_casts, from_seconds, in_microseconds, through_utc};
pub use self::types::Types;
