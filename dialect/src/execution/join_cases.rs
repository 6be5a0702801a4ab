//! A `CASE` in the condition of a join, whose branches stay behind their conditions.
//!
//! DataFusion computes the parts that need only one side for all rows of that side:
//!
//! ```text
//! SELECT count(*) FROM (VALUES ('a')) AS a(s) JOIN (VALUES (1)) AS b(n)
//! ON CASE WHEN s = '1' THEN CAST(s AS BIGINT) + n END > 0
//! DataFusion: error: Cannot cast
//! Tarn: 0
//! ```

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

use super::deferred::Deferred;
use crate::semantics::{Risk, risk};

/// Replaces each `CASE` that may fail with a call of [`Whole`], if `plan` is a join without keys.
pub fn keep_cases_whole(
    mut plan: LogicalPlan,
    props: &ExecutionProps,
) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &mut plan else {
        return Ok(Transformed::no(plan));
    };
    let Some(condition) = join.filter.take_if(|_| join.on.is_empty()) else {
        return Ok(Transformed::no(plan));
    };
    let schema = merge_schema(&[&join.left, &join.right]);
    let condition = condition.transform_down(|part| {
        if !matches!(part, Expr::Case(_))
            || !part.any_column_refs()
            || risk(&part, &schema) == Risk::None
        {
            return Ok(Transformed::no(part));
        }
        let (compiled, inputs) = Deferred::new(&part, &schema, props)?;
        let volatility = if part.is_volatile() {
            Volatility::Volatile
        } else {
            Volatility::Immutable
        };
        let function = Whole {
            compiled,
            result: part.get_type(&schema)?,
            signature: Signature::variadic_any(volatility),
        };
        Ok(Transformed::yes(ScalarUDF::from(function).call(inputs)))
    })?;
    join.filter = Some(condition.data);
    Ok(Transformed::new_transformed(plan, condition.transformed))
}

/// An expression whose parts no rule can see. It takes the inputs of that expression.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Whole {
    compiled: Deferred,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Whole {
    fn name(&self) -> &str {
        "case"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let inputs = self.compiled.inputs(&call.args, call.number_rows)?;
        self.compiled.expr().evaluate(&inputs)
    }
}
