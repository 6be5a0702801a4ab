//! Integer and decimal arithmetic that fails where DataFusion's would wrap around.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Scalar};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{
    DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tarn_common::{Error, type_name};

/// How many more decimal places a quotient has than its dividend.
const QUOTIENT_PLACES: i16 = 4;

/// Replaces arithmetic on integers or decimals with a call that fails if the result overflows, and
/// only then. The operands have been coerced.
pub fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_exact = |data_type: &DataType| data_type.is_integer() || data_type.is_decimal();
    let (operator, operands) = match &expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) => (*op, vec![&**left, &**right]),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Divide,
            right,
        }) if let Ok(DataType::Decimal128(precision, _)) = left.get_type(schema)
            && let Ok(DataType::Decimal128(_, scale)) = right.get_type(schema)
            && i16::from(precision) + i16::from(scale) + QUOTIENT_PLACES > 38 =>
        {
            (Operator::Divide, vec![&**left, &**right])
        }
        Expr::Negative(operand) => (Operator::Minus, vec![&**operand]),
        _ => return Ok(Transformed::no(expr)),
    };
    if !operands.iter().all(|operand| {
        operand
            .get_type(schema)
            .is_ok_and(|data_type| is_exact(&data_type))
    }) {
        return Ok(Transformed::no(expr));
    }
    let Some(result) = expr.get_type(schema).ok().filter(is_exact) else {
        return Ok(Transformed::no(expr));
    };
    let function = CheckedArithmetic {
        operator,
        result,
        signature: Signature::any(operands.len(), Volatility::Immutable),
    };

    // The checks above only borrowed the operands. Move them into the call.
    let operands = match expr {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => vec![*left, *right],
        Expr::Negative(operand) => vec![*operand],
        other => vec![other],
    };
    Ok(Transformed::yes(
        ScalarUDF::new_from_impl(function).call(operands),
    ))
}

/// The error for a result of `operation` that `data_type` has no room for.
pub fn overflow(operation: impl std::fmt::Display, data_type: &DataType) -> Error {
    Error::new(format!(
        "overflow: the result of {operation} does not fit in {}",
        type_name(data_type)
    ))
    .with_help(["CAST the input to a wider type, such as DOUBLE"])
}

/// An arithmetic operator as a function that fails on overflow. With one operand, it negates.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CheckedArithmetic {
    pub operator: Operator,
    pub result: DataType,
    pub signature: Signature,
}

impl CheckedArithmetic {
    fn apply(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let result = match self.operator {
            Operator::Plus => numeric::add(left, right),
            Operator::Minus => numeric::sub(left, right),
            Operator::Divide => match numeric::div(left, right) {
                Err(ArrowError::ArithmeticOverflow(_)) => self.divide_in_256_bits(left, right),
                quotients => quotients,
            },
            _ => numeric::mul(left, right),
        }?;
        // 128 bits hold a little more than 38 digits, so Arrow's own check is not enough.
        if let Some(decimals) = result.as_primitive_opt::<Decimal128Type>() {
            decimals
                .validate_decimal_precision(decimals.precision())
                .map_err(|_| ArrowError::ArithmeticOverflow(String::new()))?;
        }
        Ok(result)
    }

    /// Arrow first scales the dividend up by the divisor's places. That may overflow though the
    /// quotient fits.
    fn divide_in_256_bits(
        &self,
        left: &dyn Datum,
        right: &dyn Datum,
    ) -> Result<ArrayRef, ArrowError> {
        let widened = |operand: &dyn Datum| {
            let (values, is_scalar) = operand.get();
            let scale = values.as_primitive::<Decimal128Type>().scale();
            let values = cast(
                values,
                &DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale),
            )?;
            Ok::<Box<dyn Datum>, ArrowError>(if is_scalar {
                Box::new(Scalar::new(values))
            } else {
                Box::new(values)
            })
        };
        let wide = numeric::div(&*widened(left)?, &*widened(right)?)?;

        // The cast gives NULL for a quotient that does not fit.
        let quotients = cast(&wide, &self.result)?;
        if quotients.null_count() > wide.null_count() {
            return Err(ArrowError::ArithmeticOverflow(String::new()));
        }
        Ok(quotients)
    }
}

impl ScalarUDFImpl for CheckedArithmetic {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            Operator::Divide => "divide_decimals",
            _ => "multiply",
        }
    }

    /// The name of the original operation, by which other nodes of the plan refer to its column.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        Ok(match operands {
            [left, right] => format!(
                "{} {} {}",
                left.schema_name(),
                self.operator,
                right.schema_name()
            ),
            _ => format!("(- {})", operands[0].schema_name()),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name(),
            self.result.clone(),
            nullable,
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = match &call.args[..] {
            [ColumnarValue::Array(left), ColumnarValue::Scalar(right)] => {
                self.apply(left, &right.to_scalar()?)
            }
            [ColumnarValue::Scalar(left), ColumnarValue::Array(right)] => {
                self.apply(&left.to_scalar()?, right)
            }
            [left, right] => self.apply(
                &left.to_array(call.number_rows)?,
                &right.to_array(call.number_rows)?,
            ),
            operands => numeric::neg(&operands[0].to_array(call.number_rows)?),
        };
        match result {
            Err(ArrowError::ArithmeticOverflow(_)) => {
                Err(overflow(format_args!("`{}`", self.operator), &self.result).into())
            }
            result => Ok(result?.into()),
        }
    }
}
