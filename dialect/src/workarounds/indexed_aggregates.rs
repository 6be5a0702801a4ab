//! An index after `array_agg`, for which DataFusion substitutes an aggregate that ignores
//! `DISTINCT` and refuses the index 0.
//!
//! ```text
//! SELECT array_agg(DISTINCT x ORDER BY x)[2] FROM (VALUES (1), (1), (2)) AS t(x)
//! DataFusion: 1
//! Tarn: 2
//! ```

use datafusion::common::{DFSchema, Result};
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, GetFieldAccess};

/// Plans the index as that of any other array.
#[derive(Debug)]
pub struct IndexedAggregates;

impl ExprPlanner for IndexedAggregates {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        Ok(match (&access.expr, &access.field_access) {
            (Expr::AggregateFunction(call), GetFieldAccess::ListIndex { key })
                if call.func.name() == "array_agg" =>
            {
                PlannerResult::Planned(array_element(access.expr.clone(), (**key).clone()))
            }
            _ => PlannerResult::Original(access),
        })
    }
}
