//! `sum(x)`. That of integers or decimals is exact, and an error if it does not fit its type.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Decimal128Array, Int64Array};
use datafusion::arrow::datatypes::DataType;
use tarn_common::{Error, Result, type_name};
use tarn_windows::{ExactSum, FloatSum};

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::function::{AggregateCall, AggregateFunction, require_number};
use crate::aggregates::numeric::{Merged, exact_scale, of_exact, of_floats};

pub struct Sum;

impl AggregateFunction for Sum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        require_number(self, input)?;
        Ok(match exact_scale(input) {
            Some(_) if input.is_integer() => DataType::Int64,
            Some(scale) => DataType::Decimal128(38, scale),
            None => DataType::Float64,
        })
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        let result = call.result.data_type().clone();
        Ok(match result {
            DataType::Float64 => {
                of_floats(|sums: &Merged<FloatSum>| Ok(sums.to_floats(|sum, _| sum.0)))
            }
            DataType::Int64 => of_exact(call.input, integers),
            _ => of_exact(call.input, move |sums: &Merged<ExactSum>| {
                decimals(sums, &result)
            }),
        })
    }

    fn can_cancel(&self) -> bool {
        true
    }
}

fn integers(sums: &Merged<ExactSum>) -> Result<ArrayRef> {
    let totals: Option<Vec<i64>> = sums
        .states
        .iter()
        .map(|sum| i64::try_from(sum.total()?).ok())
        .collect();
    let totals = totals.ok_or_else(|| overflow(&DataType::Int64))?;
    Ok(Arc::new(Int64Array::new(
        totals.into(),
        Some(sums.filled()),
    )))
}

fn decimals(sums: &Merged<ExactSum>, result: &DataType) -> Result<ArrayRef> {
    let fits = |total: &i128| total.unsigned_abs() < 10_u128.pow(38);
    let totals: Option<Vec<i128>> = sums
        .states
        .iter()
        .map(|sum| sum.total().filter(fits))
        .collect();
    let totals = totals.ok_or_else(|| overflow(result))?;
    Ok(Arc::new(
        Decimal128Array::new(totals.into(), Some(sums.filled())).with_data_type(result.clone()),
    ))
}

fn overflow(result: &DataType) -> Error {
    Error::new(format!("the sum overflows {}", type_name(result)))
}
