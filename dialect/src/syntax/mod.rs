//! Tarn's SQL: DataFusion's, plus table arguments and a few spellings.

mod build;
mod chains;
mod dialect;
mod digit_separators;
mod exact_numbers;
mod from_first;
mod grouping_items;
mod help;
mod limits;
mod parameters;
mod parser;
mod same_expr;
mod script;
mod snippet;
mod subquery_tests;
pub(crate) mod table_argument;
mod tokens;
mod walk;

pub use self::build::{both, call, quoted, select_all, table, table_alias};
pub(crate) use self::build::{derived, first_of, function_name, if_else, marked, number, query_of};
pub(crate) use self::chains::{balance_chain, balanced};
pub(crate) use self::exact_numbers::keep_whole_digits;
pub use self::exact_numbers::{ROUNDING, WrittenNumbers, keep_digits_for, keep_selected_digits};
pub(crate) use self::from_first::select_all_columns;
pub use self::help::HelpTopic;
pub use self::limits::{MAX_DEPTH, MAX_STATEMENT_BYTES};
pub use self::parameters::{Literal, Parameters};
pub use self::parser::{
    CreateOptions, DropOptions, Parser, parse, parse_expr, parse_query, parse_with,
};
pub(crate) use self::same_expr::plain_form;
pub use self::script::{Script, normalized, redacted, split};
pub use self::snippet::{Snippet, replace_spans};
pub use self::walk::{each_expr, each_query_expr, each_relation};
pub(crate) use self::walk::{
    each_expr_from_outside, each_expr_in_scope, each_select_expr, has_aggregate, has_alias,
    has_group_by, has_join, is_aggregate, long_number, numbered_items, path,
};
