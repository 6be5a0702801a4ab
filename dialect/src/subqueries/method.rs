//! Chooses how a correlated subquery is computed.

use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::logical_expr::{JoinType, LogicalPlan};

use super::apply::apply;
use super::domain::OuterRows;
use super::extend::Extended;

/// Joins a subquery to the outer rows, if its shape allows. The second argument has rows to take a
/// domain from.
pub type JoinMethod<'a> =
    &'a dyn Fn(&LogicalPlan, Option<&LogicalPlan>) -> Result<Option<Extended>>;

/// Uses the first that fits: a join, a join through a domain, or a run for each outer value.
pub fn join_or_apply(
    outer: &LogicalPlan,
    subquery: &LogicalPlan,
    kind: JoinType,
    as_join: JoinMethod,
    names: &AliasGenerator,
) -> Result<Extended> {
    if let Some(joined) = as_join(outer, None)? {
        return Ok(joined);
    }
    if let Some(OuterRows { rows, values }) = OuterRows::of(outer, subquery)?
        && let Some(joined) = as_join(&rows, Some(&values))?
    {
        return Ok(joined);
    }
    apply(outer, subquery, kind, names)
}
