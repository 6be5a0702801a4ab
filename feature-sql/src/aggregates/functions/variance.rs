//! `var_pop(x)`, `var_samp(x)`, `stddev_pop(x)` and `stddev_samp(x)`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_windows::Moments;

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::function::{AggregateCall, AggregateFunction, require_number};
use crate::aggregates::numeric::{Merged, exact_scale, of_exact, of_floats};

#[derive(Clone, Copy)]
pub struct Variance {
    name: &'static str,
    of_sample: bool,
    /// Whether the value is the square root of the variance.
    is_deviation: bool,
}

pub const VAR_POP: Variance = Variance {
    name: "var_pop",
    of_sample: false,
    is_deviation: false,
};
pub const VAR_SAMP: Variance = Variance {
    name: "var_samp",
    of_sample: true,
    is_deviation: false,
};
pub const STDDEV_POP: Variance = Variance {
    name: "stddev_pop",
    of_sample: false,
    is_deviation: true,
};
pub const STDDEV_SAMP: Variance = Variance {
    name: "stddev_samp",
    of_sample: true,
    is_deviation: true,
};

impl AggregateFunction for Variance {
    fn name(&self) -> &'static str {
        self.name
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        require_number(self, input)?;
        Ok(DataType::Float64)
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        let Self {
            of_sample,
            is_deviation,
            ..
        } = *self;
        let scale = exact_scale(call.input);
        // Decimals are read as whole numbers of their last digit, and a variance has the square of
        // that unit.
        let unit = 100_f64.powi(scale.unwrap_or(0).into());
        let finish = move |merged: &Merged<Moments>| {
            let values = merged.states.iter().map(|moments| {
                let variance = moments.variance(of_sample)? / unit;
                Some(if is_deviation {
                    variance.sqrt()
                } else {
                    variance
                })
            });
            Ok(Arc::new(values.collect::<Float64Array>()) as ArrayRef)
        };
        Ok(if scale.is_some() {
            of_exact(call.input, finish)
        } else {
            of_floats(finish)
        })
    }
}
