//! One file for each fault of DataFusion's that Tarn works around.
//!
//! Each file opens with a query that shows the fault, and with a link to the upstream report where
//! there is one. `tests/all/workarounds.rs` runs every such query on stock DataFusion and on Tarn.
//! When stock DataFusion starts to give the right answer, that test fails and the file can go.

mod ambiguous_columns;
mod array_literals;
mod coarse_timestamps;
mod date_bin_range;
mod date_difference;
mod except_all;
mod fetch_first;
mod frame_intervals;
mod in_lists;
mod join_using;
mod long_decimals;
mod mirrored_comparisons;
mod named_windows;
mod narrowing_casts;
mod negative_zero;
mod order_by_expressions;
mod recursive_cte_casts;
mod repeated_names;
mod similar_to;
mod sliding_floats;
mod struct_field_pushdown;

pub use self::ambiguous_columns::UnambiguousFilterPushdown;
pub use self::array_literals::array_as_call;
pub use self::coarse_timestamps::round_timestamp_bounds;
pub use self::date_bin_range::checked_date_bin;
pub use self::date_difference::subtract_dates_as_days;
pub use self::except_all::plan_set_operation_all;
pub use self::fetch_first::fetch_as_limit;
pub use self::frame_intervals::quote_interval_length;
pub use self::in_lists::guard_in_lists;
pub use self::join_using::{has_using_join, is_using_join, join_constraint, rewrite_using_joins};
pub use self::long_decimals::quote_long_decimal;
pub use self::mirrored_comparisons::move_constants_right;
pub use self::named_windows::{inline_windows, inline_windows_of_order};
pub use self::narrowing_casts::{NarrowingCast, replace_narrowing_cast};
pub use self::negative_zero::normalize_negative_zero;
pub use self::order_by_expressions::order_by_position;
pub use self::recursive_cte_casts::check_recursive_casts;
pub use self::repeated_names::alias_repeated_names;
pub use self::similar_to::similar_to_as_regex;
pub use self::sliding_floats::sliding_accumulator;
pub use self::struct_field_pushdown::STRUCT_FIELD_RULES;
