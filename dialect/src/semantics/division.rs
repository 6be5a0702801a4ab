//! `1 / 2` is 0.5, and `7 DIV 2` is 3.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use tarn_common::convert::decoded;
use tarn_common::{Error, type_name};

/// Plans `/` of two integers, and `DIV`, as calls of [`Divide`].
#[derive(Debug)]
pub struct Division;

impl ExprPlanner for Division {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        // A type that is unknown here, as that of a parameter, may turn out to be an integer.
        let may_be_integer = |side: &Expr| {
            side.get_type(schema)
                .ok()
                .is_none_or(|data_type| is_integer(&data_type))
        };
        let whole = match expr.op {
            BinaryOperator::Divide if may_be_integer(&expr.left) && may_be_integer(&expr.right) => {
                false
            }
            BinaryOperator::MyIntegerDivide => true,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(
            ScalarUDF::new_from_impl(Divide::new(whole)).call(vec![expr.left, expr.right]),
        ))
    }
}

fn is_integer(data_type: &DataType) -> bool {
    decoded(data_type).is_integer() || data_type.is_null()
}

/// Division that returns a `DOUBLE`, or for `DIV` a `BIGINT`. A zero divisor is an error.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Divide {
    /// Whether the fraction is dropped.
    pub whole: bool,
    signature: Signature,
}

impl Divide {
    pub fn new(whole: bool) -> Self {
        Self {
            whole,
            signature: Signature::user_defined(Volatility::Immutable),
        }
    }
}

impl ScalarUDFImpl for Divide {
    fn name(&self) -> &str {
        if self.whole { "div" } else { "divide" }
    }

    fn schema_name(&self, sides: &[Expr]) -> Result<String> {
        Ok(format!(
            "{} {} {}",
            sides[0].schema_name(),
            if self.whole { "DIV" } else { "/" },
            sides[1].schema_name()
        ))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, sides: &[DataType]) -> Result<Vec<DataType>> {
        if let Some(other) = sides
            .iter()
            .find(|side| !is_integer(side) && !decoded(side).is_numeric())
        {
            return Err(Error::new(format!("cannot divide with a {}", type_name(other))).into());
        }
        Ok(match sides {
            _ if !self.whole => vec![DataType::Float64; 2],
            [left, right] if !left.is_null() && !right.is_null() => {
                let (left, right) =
                    BinaryTypeCoercer::new(decoded(left), &Operator::Divide, decoded(right))
                        .get_input_types()?;
                if left.is_signed_integer() {
                    vec![DataType::Int64; 2]
                } else {
                    vec![left, right]
                }
            }
            _ => vec![DataType::Int64; 2],
        })
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.whole {
            DataType::Int64
        } else {
            DataType::Float64
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let left: ArrayRef = call.args[0].to_array(call.number_rows)?;
        let right: ArrayRef = call.args[1].to_array(call.number_rows)?;

        // Integers were coerced to floats, whose division by zero gives an infinity. It must fail.
        if right.data_type().is_floating() {
            let divisors = cast(&right, &DataType::Float64)?;
            let mut divisors = divisors.as_primitive::<Float64Type>().iter().enumerate();
            if divisors.any(|(row, divisor)| divisor == Some(0.0) && left.is_valid(row)) {
                return Err(ArrowError::DivideByZero.into());
            }
        }
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        Ok(cast_with_options(&numeric::div(&left, &right)?, call.return_type(), &strict)?.into())
    }
}
