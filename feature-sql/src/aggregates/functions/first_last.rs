//! `first(x)` and `last(x)`, which respect NULLs unless told to ignore them. `LATEST(x)` is
//! `last(x)`.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use tarn_common::Result;

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::fold::{Events, Fold};
use crate::aggregates::function::{AggregateCall, AggregateFunction, AggregateParameter};
use crate::aggregates::ranked::{End, RankedSelection, TopN, best_values, ranked_by};
use crate::aggregates::windows::Windows;

pub struct FirstOrLast {
    name: &'static str,
    /// The end of the order of time.
    end: End,
}

pub const FIRST: FirstOrLast = FirstOrLast {
    name: "first",
    end: End::Least,
};
pub const LAST: FirstOrLast = FirstOrLast {
    name: "last",
    end: End::Greatest,
};

impl AggregateFunction for FirstOrLast {
    fn name(&self) -> &'static str {
        self.name
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        Ok(input.clone())
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        Ok(Box::new(FirstOrLastFold {
            end: self.end,
            result: Arc::clone(call.result),
        }))
    }

    fn parameter(&self) -> Option<AggregateParameter> {
        Some(AggregateParameter::Nulls {
            ignore_nulls: false,
        })
    }

    fn depends_on_order(&self) -> bool {
        true
    }
}

struct FirstOrLastFold {
    end: End,
    result: FieldRef,
}

impl Fold for FirstOrLastFold {
    type State = TopN;

    fn lift(&self, events: &Events) -> Result<Vec<TopN>> {
        Ok(RankedSelection::single(self.end).states(ranked_by(events.values, events.write_order)?))
    }

    fn finish(&self, states: Vec<Option<TopN>>) -> Result<ArrayRef> {
        best_values(&states, &self.result)
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        let spans = windows.spans.iter();
        match self.end {
            End::Least => windows.values_at(spans.map(|span| span.start)),
            End::Greatest => windows.values_at(spans.map(|span| span.last().unwrap_or(0))),
        }
    }
}
