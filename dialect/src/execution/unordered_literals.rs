//! Constants that DataFusion cannot compare with themselves, such as arrays of structs. It tries to
//! when it works out the range of a column's values.

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

use crate::rewrite::map_columns;

/// Replaces each such constant in a node's columns or keys with a call that returns it.
pub fn hide_unordered_literals(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(
        plan,
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_)
    ) {
        return Ok(Transformed::no(plan));
    }
    map_columns(plan, &mut |expr| {
        expr.transform_up(|part| match part {
            Expr::Literal(value, _) if value.partial_cmp(&value).is_none() => {
                let signature = Signature::nullary(Volatility::Immutable);
                let function = ScalarUDF::from(Constant { value, signature });
                Ok(Transformed::yes(function.call(Vec::new())))
            }
            other => Ok(Transformed::no(other)),
        })
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Constant {
    value: ScalarValue,
    signature: Signature,
}

impl ScalarUDFImpl for Constant {
    fn name(&self) -> &str {
        "constant"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        let field = Field::new(self.name(), self.value.data_type(), self.value.is_null());
        Ok(field.into())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(self.value.clone().into())
    }
}
