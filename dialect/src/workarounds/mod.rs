//! One file for each fault of DataFusion's that Tarn works around.
//!
//! Each file opens with a query that shows the fault, and with a link to the upstream report where
//! there is one. `tests/all/workarounds.rs` runs every such query on stock DataFusion and on Tarn.
//! When stock DataFusion starts to give the right answer, that test fails and the file can go.

mod added_days;
mod aggregate_filters;
mod alias_conditions;
mod ambiguous_columns;
mod ambiguous_names;
mod array_literals;
mod arrow_casts;
mod bit_operators;
mod clock_changes;
mod coarse_timestamps;
mod computed_keys;
mod date_difference;
mod dictionary_text;
mod distinct_on;
mod distinct_statistics;
mod equal_instants;
mod equal_scans;
mod equal_windows;
mod except_all;
mod false_keys;
mod faulty_aggregates;
mod faulty_functions;
mod fetch_first;
mod field_paths;
mod float_bits;
mod frame_bounds;
mod frame_distances;
mod frame_intervals;
mod frame_limits;
mod group_by_all;
mod grouped_constants;
mod grouping_forms;
mod grouping_names;
mod hidden_sort_keys;
mod ignored_clauses;
mod in_lists;
mod indexed_aggregates;
mod join_properties;
mod join_using;
mod known_totals;
mod lambdas;
mod long_decimals;
mod lost_zones;
mod match_groups;
mod mirrored_comparisons;
mod mixed_numbers;
mod moved_projections;
mod named_windows;
mod narrowing_casts;
mod negated_intervals;
mod nested_casts;
mod nested_join_keys;
mod nested_laterals;
mod null_arrays;
mod null_peers;
mod null_safe_joins;
mod order_by_expressions;
mod partial_times;
mod percentiles;
mod random_duplicates;
mod recursive_cte_casts;
mod recursive_cte_clauses;
mod recursive_distinct;
mod repeated_aggregates;
mod repeated_names;
mod repeated_steps;
mod repeated_unnests;
mod result_sort_keys;
mod row_comparisons;
mod similar_to;
mod simplified_patterns;
mod sliding_floats;
mod sorts_below_limits;
mod spanning_keys;
mod struct_field_pushdown;
mod text_functions;
mod time_functions;
mod time_series;
mod top_groups;
mod union_names;
mod window_defaults;

pub use self::added_days::add_days_as_numbers;
pub use self::aggregate_filters::disable_aggregate_filters;
pub use self::alias_conditions::{
    expand_having_aliases, has_alias_in_conditions, has_unqualified_alias,
};
pub use self::ambiguous_columns::above_ambiguous_columns;
pub use self::ambiguous_names::{BareNames, check_nested_names, mark_bare_names};
pub use self::array_literals::array_as_call;
pub use self::arrow_casts::{check_arrow_type, replace_arrow_cast};
pub use self::bit_operators::replace_bit_operator;
pub use self::clock_changes::add_by_clock;
pub use self::coarse_timestamps::round_timestamp_bounds;
pub use self::computed_keys::{
    SORTED_INPUT_RULE, hoist_group_keys, hoist_keys, keep_grouping_sets, name_join_keys,
};
pub use self::date_difference::subtract_dates_as_days;
pub use self::dictionary_text::{DictionaryText, decode_operands};
pub use self::distinct_on::{lower_distinct_on, order_distinct_keys, resolve_distinct_positions};
pub use self::distinct_statistics::lower_distinct_statistic;
pub use self::equal_instants::tell_zones_apart;
pub use self::equal_scans::{told_apart, without_alias};
pub use self::equal_windows::merge_equal_windows;
pub use self::except_all::plan_set_operation_all;
pub use self::false_keys::{KEY_RULES, hide_keys, hide_keys_from};
pub use self::faulty_aggregates::{repair_aggregate, takes_pairs};
pub use self::faulty_functions::{repair_call, repaired};
pub use self::fetch_first::fetch_as_limit;
pub use self::field_paths::quote_field_names;
pub use self::float_bits::{canonical_keys, canonical_operands, compares_arguments};
pub use self::frame_bounds::{check_frame, range_as_groups};
pub use self::frame_distances::{check_frame_edges, fit_keys_to_frames};
pub use self::frame_intervals::quote_interval_length;
pub use self::frame_limits::above_following_frames;
pub use self::group_by_all::drop_constant_keys;
pub use self::grouped_constants::restore_window_constants;
pub use self::grouping_forms::simplify_grouping;
pub use self::grouping_names::{keep_key_names, tell_keys_apart};
pub use self::hidden_sort_keys::select_hidden_keys;
pub use self::ignored_clauses::{check_call_clauses, check_query_clauses, check_select_clauses};
pub use self::in_lists::guard_in_lists;
pub use self::indexed_aggregates::IndexedAggregates;
pub use self::join_properties::{ForgetAtJoins, above_windows};
pub use self::join_using::{has_using_join, is_using_join, join_constraint, rewrite_using_joins};
pub use self::known_totals::{STATISTICS_RULE, misleads_statistics};
pub use self::lambdas::{keep_items_nullable, rename_parameters, resolve_lambdas};
pub use self::long_decimals::quote_long_decimal;
pub use self::lost_zones::{keep_zone, keep_zone_in_union};
pub use self::mirrored_comparisons::move_constants_right;
pub use self::mixed_numbers::{
    as_doubles, as_doubles_in_node, refuse_fractional_key, refuse_number_as_date, widen_rounded,
};
pub use self::moved_projections::{
    above_repeated_columns, below_computations, between_filter_and_computations, skip_long_inlining,
};
pub use self::named_windows::{inline_windows, inline_windows_of_order};
pub use self::narrowing_casts::{NarrowingCast, replace_narrowing_cast};
pub use self::negated_intervals::enclose_negated_interval;
pub use self::nested_join_keys::below_nested_keys;
pub use self::nested_laterals::{
    drop_first_lateral, drop_lateral_of_unnest, has_lateral, mark_lateral, plan_in_empty_scope,
    unmark_first_tables,
};
pub use self::null_arrays::visible;
pub use self::null_peers::wait_for_null_peers;
pub use self::null_safe_joins::{extract_equal_keys, extract_null_safe_keys};
pub use self::order_by_expressions::order_by_position;
pub use self::random_duplicates::{has_volatile_call, keep_random_duplicates};
pub use self::recursive_cte_casts::{allow_recursive_nulls, check_recursive_casts};
pub use self::recursive_cte_clauses::keep_cte_clauses;
pub use self::recursive_distinct::deduplicate_recursions;
pub use self::repeated_aggregates::DistinctCalls;
pub use self::repeated_names::{alias_beside_wildcard, alias_repeated_names};
pub use self::repeated_steps::keep_repeated_steps;
pub use self::repeated_unnests::tell_unnests_apart;
pub use self::result_sort_keys::{reuses_renamed_name, separate_piped_sorts, sort_by_result};
pub use self::row_comparisons::{compare_by_members, find_row_in_subquery, negate_any};
pub use self::similar_to::similar_to_as_regex;
pub use self::simplified_patterns::keep_pattern;
pub use self::sliding_floats::sliding_accumulator;
pub use self::sorts_below_limits::{above_limits, limit_before_projecting};
pub use self::spanning_keys::keep_spanning_keys;
pub use self::struct_field_pushdown::STRUCT_FIELD_RULES;
pub use self::time_series::{plan_series_in_zone, repaired_series};
pub use self::top_groups::{below_changed_rows, drop_distinct_limit};
pub use self::union_names::{name_last_input, name_union_inputs};
pub use self::window_defaults::lower_window_default;
