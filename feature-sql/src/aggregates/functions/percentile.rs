//! `approx_percentile(x, fraction)`. Despite the name it is exact: the least value that has
//! `fraction` of the values at or below it.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use tarn_common::Result;
use tarn_windows::{nearest_rank, quantiles};

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::fold::{Events, Fold};
use crate::aggregates::function::{
    AggregateCall, AggregateFunction, AggregateParameter, require_scalar,
};
use crate::aggregates::ranked::{AllValues, to_array};
use crate::aggregates::windows::Windows;

pub struct Percentile;

impl AggregateFunction for Percentile {
    fn name(&self) -> &'static str {
        "approx_percentile"
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        require_scalar(self, input)?;
        Ok(input.clone())
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        Ok(Box::new(PercentileFold {
            fraction: call.fraction()?,
            result: Arc::clone(call.result),
        }))
    }

    fn parameter(&self) -> Option<AggregateParameter> {
        Some(AggregateParameter::Fraction(0.5))
    }
}

struct PercentileFold {
    fraction: f64,
    result: FieldRef,
}

impl Fold for PercentileFold {
    type State = AllValues;

    fn lift(&self, events: &Events) -> Result<Vec<AllValues>> {
        AllValues::states(events)
    }

    fn finish(&self, mut states: Vec<Option<AllValues>>) -> Result<ArrayRef> {
        let chosen = states.iter_mut().map(|state| {
            let AllValues(values) = state.as_mut()?;
            let index = nearest_rank(self.fraction, values.len() as u32) as usize - 1;
            let (_, value, _) = values.select_nth_unstable_by(index, |a, b| a.rank().cmp(b.rank()));
            Some(&*value)
        });
        to_array(chosen, &self.result)
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        let positions = quantiles(windows.input.classes()?, windows.spans, self.fraction);
        windows.values_at(positions.into_iter().map(Option::unwrap_or_default))
    }
}
