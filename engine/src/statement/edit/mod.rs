//! `UPDATE`, `DELETE` and `MERGE`. Each clause becomes a query for the rows that it changes.

mod clause;
mod run;
mod syntax;

pub use self::syntax::EditRows;
