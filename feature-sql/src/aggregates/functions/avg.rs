//! `avg(x)`

use datafusion::arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_windows::{ExactSum, FloatSum};

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::function::{AggregateCall, AggregateFunction, require_number};
use crate::aggregates::numeric::{Merged, exact_scale, of_exact, of_floats};

pub struct Avg;

impl AggregateFunction for Avg {
    fn name(&self) -> &'static str {
        "avg"
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        require_number(self, input)?;
        Ok(DataType::Float64)
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        let Some(scale) = exact_scale(call.input) else {
            return Ok(of_floats(|sums: &Merged<FloatSum>| {
                Ok(sums.to_floats(|sum, count| sum.0 / count.max(1) as f64))
            }));
        };
        // Integers and decimals are added exactly, and rounded only at the end.
        let unit = 10_f64.powi(scale.into());
        Ok(of_exact(call.input, move |sums: &Merged<ExactSum>| {
            Ok(sums.to_floats(|sum, count| sum.to_f64() / unit / count.max(1) as f64))
        }))
    }

    fn can_cancel(&self) -> bool {
        true
    }
}
