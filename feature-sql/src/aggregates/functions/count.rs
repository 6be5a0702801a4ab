//! `count(x)` and `count(*)`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tarn_common::Result;

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::fold::{Events, Fold};
use crate::aggregates::function::{AggregateCall, AggregateFunction};
use crate::aggregates::windows::Windows;

pub struct Count;

impl AggregateFunction for Count {
    fn name(&self) -> &'static str {
        "count"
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

    fn takes_star(&self) -> bool {
        true
    }
}

impl Fold for Count {
    type State = u64;

    fn lift(&self, events: &Events) -> Result<Vec<u64>> {
        Ok(vec![1; events.values.len()])
    }

    fn finish(&self, counts: Vec<Option<u64>>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(
            counts
                .into_iter()
                .map(|count| count.unwrap_or(0).cast_signed()),
        )))
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(
            windows.spans.iter().map(|span| span.len().into()),
        )))
    }
}
