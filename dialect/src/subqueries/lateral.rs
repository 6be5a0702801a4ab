//! `LATERAL` joins.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    Expr, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, lit,
};
use tarn_common::Error;

use super::extend::{Extended, as_columns_of, extend};
use super::flat::{Decorrelated, or_give_up};
use super::method::{JoinMethod, join_or_apply};
use super::single::is_one_row;
use crate::columns::columns_of;
use crate::scope::{after_join, from_inside, is_lateral};

/// Rewrites a lateral join as an ordinary join if its shape allows, and else as a run for each outer value.
pub fn unnest_lateral(join: Join, names: &AliasGenerator) -> Result<LogicalPlan> {
    let outer = Arc::unwrap_or_clone(join.left);
    let kind = join.join_type;
    if !matches!(kind, JoinType::Inner | JoinType::Left) {
        return Err(Error::new("LATERAL takes an inner, a cross or a left join").into());
    }

    // Take off the node that marks the right side as lateral, and move the ON into the subquery.
    let is_marked = is_lateral(&join.right);
    let unmarked = Arc::unwrap_or_clone(join.right).transform_down(|plan| match plan {
        _ if !is_marked => Ok(Transformed::new(plan, false, TreeNodeRecursion::Stop)),
        LogicalPlan::Subquery(marker) => Ok(Transformed::new(
            Arc::unwrap_or_clone(marker.subquery),
            true,
            TreeNodeRecursion::Stop,
        )),
        other => Ok(Transformed::no(other)),
    });
    let mut subquery = unmarked?.data;
    if let Some(condition) = join.filter.filter(|condition| *condition != lit(true)) {
        subquery = LogicalPlan::Filter(Filter::try_new(
            from_inside(condition, outer.schema())?,
            Arc::new(subquery),
        )?);
    }

    let as_join: JoinMethod = &|outer, values| as_join(outer, &subquery, kind, values, names);
    let Extended { rows, columns } = join_or_apply(&outer, &subquery, kind, as_join, names)?;
    LogicalPlanBuilder::from(rows)
        .project(
            columns_of(&outer)
                .into_iter()
                .chain(as_columns_of(&subquery, columns)),
        )?
        .build()
}

/// Computes `subquery` as further columns of `outer` or else by a join, if either fits its shape.
fn as_join(
    outer: &LogicalPlan,
    subquery: &LogicalPlan,
    kind: JoinType,
    values: Option<&LogicalPlan>,
    names: &AliasGenerator,
) -> Result<Option<Extended>> {
    let is_inner = kind == JoinType::Inner;
    if (is_inner || is_one_row(subquery))
        && let Some(extended) = extend(outer, subquery, values, names)?
    {
        return Ok(Some(extended));
    }
    let mut flat = or_give_up!(Decorrelated::of(subquery, values, names)?);
    let columns = flat.columns.clone();
    let columns = if is_inner {
        columns.into_iter().map(after_join).collect::<Result<_>>()?
    } else if columns.iter().any(Expr::contains_outer) {
        return Ok(None);
    } else {
        // In a left join the columns are computed first, so that they are NULL without a match.
        flat.compute(columns)?
    };
    Ok(Some(Extended {
        rows: flat.join(outer.clone(), kind)?,
        columns,
    }))
}
