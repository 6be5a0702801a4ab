//! Outer columns in places where DataFusion's check of a plan allows none, though `apply` can run
//! them.
//!
//! ```text
//! SELECT EXISTS (SELECT 1 INTERSECT SELECT x) FROM (VALUES (1)) AS t(x)
//! DataFusion: error: outer reference
//! Tarn: true
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Projection};

use crate::columns::columns_of;
use crate::rewrite::hoist;

/// Moves the outer columns of a window, or of the inputs of a join, one node further down. The
/// check does not look there.
pub fn lower_outer_columns(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Window(_) if plan.contains_outer_reference() => {
            hoist(plan, &mut |expr, hoisted| {
                expr.transform_up(|part| match part {
                    Expr::OuterReferenceColumn(..) => Ok(Transformed::yes(hoisted.column(0, part))),
                    _ => Ok(Transformed::no(part)),
                })
            })
        }
        LogicalPlan::Join(join) if join.join_type != JoinType::Inner => {
            plan.map_children(|input| {
                if !input.contains_outer_reference() {
                    return Ok(Transformed::no(input));
                }
                let same = Projection::try_new(columns_of(&input), Arc::new(input))?;
                Ok(Transformed::yes(LogicalPlan::Projection(same)))
            })
        }
        _ => Ok(Transformed::no(plan)),
    }
}
