//! Tarn's SQL: DataFusion's, plus table arguments and a few spellings.

mod build;
mod dialect;
mod limits;
mod parameters;
mod parser;
mod script;
mod snippet;
pub(crate) mod table_argument;
mod walk;

pub use build::{both, call, quoted, select_all, table, table_alias};
pub(crate) use build::{derived, query_of};
pub use limits::{MAX_DEPTH, MAX_NESTING, MAX_STATEMENT_BYTES};
pub use parameters::{Literal, Parameters};
pub use parser::{Creation, Parser, Removal, parse, parse_expr, parse_query, parse_with};
pub use script::{Script, normalized, split};
pub use snippet::{Snippet, replace_spans};
pub use walk::{each_expr, each_relation};
pub(crate) use walk::{each_expr_of, each_own_expr};
