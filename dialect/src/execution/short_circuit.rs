//! `AND` and `OR` that evaluate their right side only for the rows that the left leaves open.
//!
//! ```text
//! SELECT x = 0 OR 10 % x = 0 FROM (VALUES (0), (2), (3)) AS t(x)
//! DataFusion: error: Divide by zero
//! Tarn: true; true; false
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray};
use datafusion::arrow::compute::{and_kleene, or_kleene};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::deferred::{Deferred, has_lambda};
use crate::semantics::{Risk, risk};

/// Replaces an `AND` or an `OR` whose right side may fail, or has a lambda, with a call of [`ShortCircuit`].
pub fn short_circuit(
    expr: Expr,
    schema: &DFSchema,
    props: &ExecutionProps,
) -> Result<Transformed<Expr>> {
    let (left, operator, right) = match &expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::And | Operator::Or),
            right,
        }) if risk(right, schema) != Risk::None || has_lambda(right) => (left, *op, right),
        _ => return Ok(Transformed::no(expr)),
    };

    let (deferred, mut arguments) = Deferred::new(right, schema, props)?;
    arguments.insert(0, (**left).clone());

    let volatility = if right.is_volatile() {
        Volatility::Volatile
    } else {
        Volatility::Immutable
    };
    let function = ShortCircuit {
        operator,
        right: deferred,
        nullable: expr.nullable(schema)?,
        signature: Signature::variadic_any(volatility),
    };
    Ok(Transformed::yes(ScalarUDF::from(function).call(arguments)))
}

/// Takes the left side, and then the inputs of the right side.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ShortCircuit {
    operator: Operator,
    right: Deferred,
    nullable: bool,
    signature: Signature,
}

impl ScalarUDFImpl for ShortCircuit {
    fn name(&self) -> &str {
        "short_circuit"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(
            self.name(),
            DataType::Boolean,
            self.nullable,
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let left = call.args[0].to_array(rows)?;
        let left = left.as_boolean();

        // A row is open unless its left side is false for an AND, or true for an OR.
        let is_and = self.operator == Operator::And;
        let mut open = if is_and {
            left.values().clone()
        } else {
            !left.values()
        };
        if let Some(nulls) = left.nulls() {
            open = &open | &!nulls.inner();
        }
        let inputs = self.right.inputs(&call.args[1..], rows)?;
        let right = self
            .right
            .expr()
            .evaluate_selection(&inputs, &BooleanArray::new(open, None))?;
        let right = right.into_array(rows)?;

        let combine = if is_and { and_kleene } else { or_kleene };
        Ok(ColumnarValue::Array(Arc::new(combine(
            left,
            right.as_boolean(),
        )?)))
    }
}
