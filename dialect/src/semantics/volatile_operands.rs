//! A call such as `random()` is evaluated once for each row, also where an operator uses its
//! operand twice.
//!
//! ```text
//! SELECT count(*) > 0 FROM range(1000) WHERE random() BETWEEN 0.5 AND 0.4
//! DataFusion: true
//! Tarn: false
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::rewrite::hoist;

/// Computes each volatile call in an operand that may be copied as a column of the node's input.
pub fn hoist_volatile_operands(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_copied_call = |expr: &Expr| {
        let found = expr.exists(|part| Ok(copies_operands(part) && part.is_volatile()))?;
        Ok(if found {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    if plan.inputs().len() != 1
        || plan.apply_expressions(has_copied_call)? != TreeNodeRecursion::Stop
    {
        return Ok(Transformed::no(plan));
    }
    hoist(plan, &mut |expr, hoisted| {
        expr.transform_down(|part| match part {
            // A lambda makes the call anew for each item.
            Expr::Lambda(_) => Ok(Transformed::new(part, false, TreeNodeRecursion::Jump)),
            Expr::ScalarFunction(ref call) if call.args.is_empty() && part.is_volatile_node() => {
                Ok(Transformed::yes(hoisted.column(0, part)))
            }
            _ => Ok(Transformed::no(part)),
        })
    })
}

/// Whether DataFusion or Tarn rewrites `expr` into one that has an operand twice.
fn copies_operands(expr: &Expr) -> bool {
    match expr {
        Expr::Between(_) | Expr::InList(_) | Expr::InSubquery(_) | Expr::SetComparison(_) => true,
        Expr::Case(_) | Expr::Like(_) => true,
        Expr::ScalarFunction(call) => [
            "coalesce",
            "nvl2",
            "greatest",
            "least",
            "regexp_like",
            "array_has",
        ]
        .contains(&call.name()),
        _ => false,
    }
}
