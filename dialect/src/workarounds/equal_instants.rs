//! Two constants for one instant in different zones. DataFusion takes them for equal, and so computes only
//! one of two expressions that differ in nothing else.
//!
//! ```text
//! SELECT date_part('hour', arrow_cast(0, 'Timestamp(Microsecond, Some("+01:00"))') + gap) AS a,
//! date_part('hour', arrow_cast(0, 'Timestamp(Microsecond, Some("+09:00"))') + gap) AS b
//! FROM (VALUES (INTERVAL '1 hour')) AS t(gap)
//! DataFusion: 2, 2
//! Tarn: 2, 10
//! ```

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};

use crate::helper::Helper;

/// Writes the zone of a time into the other operands of its operation, which then differs from the
/// same operation in another zone. The time need not be a constant yet, since the optimizer may put
/// one in a column's place.
pub fn tell_zones_apart(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let depends_on_zone = match &expr {
        Expr::BinaryExpr(sum) => matches!(sum.op, Operator::Plus | Operator::Minus),
        Expr::ScalarFunction(_) => !Helper::Opaque.is_called_by(&expr),
        Expr::Case(_) => true,
        _ => false,
    };
    if !depends_on_zone {
        return Ok(Transformed::no(expr));
    }
    let zone_of = |operand: &Expr| match operand.get_type(schema) {
        Ok(DataType::Timestamp(_, zone)) => zone,
        _ => None,
    };
    let mut zone = None;
    expr.apply_children(|operand| {
        zone = zone.take().or_else(|| zone_of(operand));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let Some(zone) = zone else {
        return Ok(Transformed::no(expr));
    };
    expr.map_children(|operand| {
        let stays = matches!(operand, Expr::Literal(..))
            || Helper::Opaque.is_called_by(&operand)
            || zone_of(&operand).is_some();
        Ok(match stays {
            true => Transformed::no(operand),
            false => Transformed::yes(Helper::Opaque.call([operand, lit(&*zone)])),
        })
    })
}

/// Whether `plan` has one instant as a constant in two zones. An aggregate of it has no other
/// operand to hold the zone.
pub fn has_instant_in_two_zones(plan: &LogicalPlan) -> Result<bool> {
    let mut types = HashMap::new();
    let mut visit = |expr: &Expr| {
        if let Expr::Literal(value, _) = expr
            && let data_type @ DataType::Timestamp(..) = value.data_type()
            && *types.entry(value.clone()).or_insert(data_type.clone()) != data_type
        {
            return Ok(TreeNodeRecursion::Stop);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let end =
        plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit)))?;
    Ok(end == TreeNodeRecursion::Stop)
}
