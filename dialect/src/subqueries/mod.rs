//! Subqueries inside expressions, and `LATERAL`.
//!
//! DataFusion's own rules for these lose NULLs and empty groups, and refuse many shapes. These come
//! first and leave it only scalar subqueries that refer to nothing outside.
//!
//! 1. `place` moves each to a node that can take it, and `single` makes a scalar one give exactly
//!    one row.
//! 2. `rule` puts `IN`, `ANY` and `ALL` in terms of `EXISTS`, and gives each subquery's result to
//!    the rows around it as a column.
//! 3. `flat` and `extend` do that by a join, where the subquery's shape allows one.
//! 4. `apply` does it for any other, by running the subquery for each value that it refers to.

mod apply;
mod extend;
mod flat;
mod operator;
mod place;
mod rule;
mod scope;
mod single;
mod template;

pub use self::apply::ApplyPlanner;
pub use self::place::movable;
pub use self::rule::Unnester;
pub use self::single::single_rows;
