//! `approx_count_distinct(x)`. Despite the name, the count is exact.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tarn_common::Result;

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::fold::{Events, Fold};
use crate::aggregates::function::{AggregateCall, AggregateFunction};
use crate::aggregates::ranked::{AllValues, RankedValue};
use crate::aggregates::windows::Windows;

pub struct CountDistinct;

impl AggregateFunction for CountDistinct {
    fn name(&self) -> &'static str {
        "approx_count_distinct"
    }

    fn result_type(&self, _: &DataType) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn evaluator(&self, _: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        Ok(Box::new(Self))
    }

    fn empty_window_value(&self, _: &DataType) -> Result<ScalarValue> {
        Ok(ScalarValue::Int64(Some(0)))
    }
}

impl Fold for CountDistinct {
    type State = AllValues;

    fn lift(&self, events: &Events) -> Result<Vec<AllValues>> {
        AllValues::states(events)
    }

    fn finish(&self, states: Vec<Option<AllValues>>) -> Result<ArrayRef> {
        // Equal values have equal ranks.
        let distinct = |values: &AllValues| {
            values
                .0
                .iter()
                .map(RankedValue::rank)
                .collect::<HashSet<_>>()
                .len() as i64
        };
        Ok(Arc::new(Int64Array::from_iter_values(
            states
                .iter()
                .map(|values| values.as_ref().map_or(0, distinct)),
        )))
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(
            windows.input.classes()?.count(windows.spans),
        )))
    }
}
