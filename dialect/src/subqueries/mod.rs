//! Subqueries inside expressions, and `LATERAL`.
//!
//! DataFusion's own rules for these lose NULLs:
//!
//! ```text
//! SELECT x FROM (VALUES (2)) AS t(x)
//! WHERE 3 NOT IN (SELECT y FROM (VALUES (2, NULL), (1, 1)) AS u(k, y) WHERE k = x)
//! DataFusion: 2
//! Tarn: (no rows)
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25347>
//!
//! They lose the row that an aggregate returns for an empty input:
//!
//! ```text
//! SELECT x FROM (VALUES (1)) AS t(x)
//! WHERE EXISTS (SELECT count(*) FROM (VALUES (2)) AS u(y) WHERE y = x)
//! DataFusion: (no rows)
//! Tarn: 1
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24960>
//!
//! And they refuse many shapes:
//!
//! ```text
//! SELECT (SELECT y FROM (VALUES (2), (3)) AS u(y) WHERE y > x ORDER BY y LIMIT 1)
//! FROM (VALUES (1)) AS t(x)
//! DataFusion: error: does not support logical expression ScalarSubquery
//! Tarn: 2
//! ```
//!
//! So Tarn's rules run first, and leave DataFusion only the uncorrelated scalar subqueries.
//!
//! 1. `place` moves each subquery to a node where it can be computed, and `single` makes a scalar
//!    subquery return exactly one row.
//! 2. `rule` rewrites `IN`, `ANY` and `ALL` in terms of `EXISTS`, and adds the result of each
//!    subquery to the outer rows as a column. `lateral` does that for `LATERAL`, and `method`
//!    chooses between the next two steps.
//! 3. `flat` and `extend` compute that column with a join, where the subquery's shape allows one.
//!    `domain` gives them a key to join on where the correlation is not an equality.
//! 4. `apply` handles any other shape, by running the subquery for each outer value. `template`
//!    holds the plan that it runs, and `operator` runs it.
//!
//! `outer_aggregates` moves an aggregate of outer columns to the query that has them, and
//! `correlated_inputs` gets outer columns past DataFusion's check of a plan.

mod apply;
mod correlated_inputs;
mod domain;
mod extend;
mod flat;
mod lateral;
mod method;
mod operator;
mod outer_aggregates;
mod place;
mod rule;
mod single;
mod template;

pub use self::apply::ApplyPlanner;
pub use self::correlated_inputs::lower_outer_columns;
pub use self::outer_aggregates::{OuterAggregates, adopt_outer_aggregates, group_for_having};
pub use self::place::relocate_subqueries;
pub use self::rule::UnnestSubqueries;
pub use self::single::enforce_single_row;
