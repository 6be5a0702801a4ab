//! Tarn's SQL on DataFusion.
//!
//! A query goes through these modules, in this order:
//!
//! 1. [`syntax`] parses it. Table arguments and Tarn's other additions fit into the stock syntax
//!    tree, so the parser needs no fork.
//! 2. [`planner`] runs DataFusion's planner, and asks a [`planner::Names`] for every table, file
//!    and table function that the query names.
//! 3. `analyzer` fixes the types of the plan, and rewrites the operations that Tarn computes
//!    differently from DataFusion.
//! 4. `optimizer` has DataFusion's rules with Tarn's corrections. The first, from `subqueries`,
//!    turns subqueries into joins.
//! 5. `execution` makes operators of the result, which keep to the statement's limits.
//!
//! What differs from stock DataFusion is in one of three folders. `functions` is the function
//! library. `semantics` has the deliberate differences, such as checked overflow. `workarounds` has
//! one file for each fault of DataFusion's. [`install`] puts all three into a session.

mod analyzer;
mod clock;
mod columns;
mod decimal;
mod execution;
mod fence;
mod functions;
mod helper;
mod install;
mod interval_lengths;
mod join_order;
mod once;
mod operands;
mod operations;
mod optimizer;
pub mod planner;
mod rewrite;
mod scope;
mod semantics;
mod spilling_join;
mod subqueries;
pub mod syntax;
mod texts;
mod wire;
mod workarounds;
mod wrapped;

pub use columns::columns_of;
pub use execution::{Attempted, Planners, attempt, compile_pipeline};
pub use functions::java_pattern_as_strftime;
pub use install::install;
pub use optimizer::check_patches;
pub use semantics::{TABLE_FUNCTION_NODE, changing_call, row_wise};
pub use wire::SerializedFunction;
pub use workarounds::has_volatile_call;
