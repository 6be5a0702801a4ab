//! An expression whose errors become values, for a caller that may not need the rows that fail.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, RecordBatch, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use tarn_common::{Error, ErrorKind};

use super::deferred::Deferred;

/// The two outcomes of an expression. In each row, at most one is not NULL.
pub struct Attempted {
    /// Its value.
    pub value: Expr,
    /// The message of its error.
    pub error: Expr,
}

/// Evaluates `expr` so that no row fails the query.
pub fn attempt(expr: Expr) -> Attempted {
    let call = ScalarUDF::from(Attempt::marker()).call(vec![expr]);
    Attempted {
        value: call.clone().field("value"),
        error: call.field("error"),
    }
}

/// Compiles the argument of an [`attempt`] into its function, which then takes the inputs.
pub fn compile_attempt(
    expr: Expr,
    schema: &DFSchema,
    props: &ExecutionProps,
) -> Result<Transformed<Expr>> {
    let argument = match &expr {
        Expr::ScalarFunction(call)
            if call.func.inner().downcast_ref() == Some(&Attempt::marker()) =>
        {
            &call.args[0]
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let (deferred, inputs) = Deferred::new(argument, schema, props)?;
    let function = Attempt {
        compiled: Some((deferred, argument.get_type(schema)?)),
        ..Attempt::marker()
    };
    Ok(Transformed::yes(ScalarUDF::from(function).call(inputs)))
}

/// Gives a struct of a value and an error's message.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    /// The expression and its type. While the plan is optimized, it is the only argument instead.
    compiled: Option<(Deferred, DataType)>,
    signature: Signature,
}

impl Attempt {
    /// The function before its argument is compiled.
    pub fn marker() -> Self {
        let arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        Self {
            compiled: None,
            signature: Signature::one_of(arguments, Volatility::Immutable),
        }
    }
}

fn outcome_fields(value: &DataType) -> Fields {
    let value = Field::new("value", value.clone(), true);
    vec![value, Field::new("error", DataType::Utf8, true)].into()
}

fn without_errors(values: ArrayRef) -> [ArrayRef; 2] {
    let errors = new_null_array(&DataType::Utf8, values.len());
    [values, errors]
}

/// The values and the errors of `rows`. Halving the batch finds the rows that fail.
fn outcomes(expr: &Deferred, data_type: &DataType, rows: &RecordBatch) -> Result<[ArrayRef; 2]> {
    let count = rows.num_rows();
    let error = match expr.expr().evaluate(rows) {
        Ok(values) => return Ok(without_errors(values.into_array(count)?)),
        Err(error) => Error::from(error),
    };
    if count == 0 || error.kind() != ErrorKind::Invalid {
        return Err(error.into());
    }
    if count == 1 {
        let message = Arc::new(StringArray::from(vec![error.message()]));
        return Ok([new_null_array(data_type, 1), message]);
    }
    let half = count / 2;
    let first = outcomes(expr, data_type, &rows.slice(0, half))?;
    let second = outcomes(expr, data_type, &rows.slice(half, count - half))?;
    Ok([
        concat(&[&first[0], &second[0]])?,
        concat(&[&first[1], &second[1]])?,
    ])
}

impl ScalarUDFImpl for Attempt {
    fn name(&self) -> &str {
        "attempt"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Keeps the optimizer from computing a part of the argument beforehand.
    fn short_circuits(&self) -> bool {
        true
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(DataType::Struct(match &self.compiled {
            Some((_, data_type)) => outcome_fields(data_type),
            None => outcome_fields(&types[0]),
        }))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let columns = match &self.compiled {
            Some((expr, data_type)) => outcomes(expr, data_type, &expr.inputs(&call.args, rows)?)?,
            // The optimizer has found the argument to be a constant.
            None => without_errors(call.args[0].to_array(rows)?),
        };
        let fields = outcome_fields(columns[0].data_type());
        let outcome = StructArray::try_new(fields, columns.into(), None)?;
        Ok(ColumnarValue::Array(Arc::new(outcome)))
    }
}
