//! Two aggregates or window functions that differ only in a cast, a subquery or parentheses.
//!
//! ```text
//! SELECT sum(x) AS a, sum(CAST(x AS DOUBLE)) AS b FROM (VALUES (1)) AS t(x)
//! DataFusion: error: duplicate unqualified field name
//! Tarn: 1, 1.0
//! ```
//!
//! DataFusion tells such calls apart by their names, which leave those out.

use std::collections::HashMap;
use std::sync::Mutex;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr,
};
use tarn_common::threads::locked;

/// For each name of a call in one statement, the different operands that have been seen under it.
#[derive(Debug, Default)]
pub struct DistinctCalls(Mutex<HashMap<String, Vec<Vec<Expr>>>>);

impl DistinctCalls {
    /// Numbers one of `operands`, if another call has had the same name.
    fn tell_apart(&self, function: &str, operands: Vec<&mut Expr>) {
        let names = operands
            .iter()
            .map(|operand| operand.schema_name().to_string());
        let name = format!("{function}({})", Vec::from_iter(names).join(", "));
        let values = Vec::from_iter(operands.iter().map(|operand| (**operand).clone()));
        let mut seen = locked(&self.0);
        let variants = seen.entry(name).or_default();
        let variant = variants.iter().position(|other| *other == values);
        let variant = variant.unwrap_or_else(|| {
            variants.push(values);
            variants.len() - 1
        });
        if variant == 0 {
            return;
        }

        // A constant may be one that the function, or the planner of `count(*)`, has to see.
        let is_constant = |operand: &Expr| {
            operand.as_literal().is_some() || operand.schema_name().to_string() == "*"
        };
        let chosen = operands.iter().position(|operand| !is_constant(operand));
        if let Some(operand) = operands.into_iter().nth(chosen.unwrap_or(0)) {
            let name = format!("{}_{}", operand.schema_name(), variant + 1);
            *operand = std::mem::take(operand).alias(name);
        }
    }
}

impl ExprPlanner for DistinctCalls {
    fn plan_aggregate(
        &self,
        mut call: RawAggregateExpr,
    ) -> Result<PlannerResult<RawAggregateExpr>> {
        let order = call.order_by.iter_mut().map(|key| &mut key.expr);
        let operands = call.args.iter_mut().chain(call.filter.as_deref_mut());
        self.tell_apart(call.func.name(), operands.chain(order).collect());
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let order = call.order_by.iter_mut().map(|key| &mut key.expr);
        let keys = call.partition_by.iter_mut().chain(order);
        let operands = call.args.iter_mut().chain(call.filter.as_deref_mut());
        self.tell_apart(call.func_def.name(), operands.chain(keys).collect());
        Ok(PlannerResult::Original(call))
    }
}
