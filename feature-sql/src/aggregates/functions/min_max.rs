//! `min(x)` and `max(x)`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float64Array, Int64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use tarn_common::Result;
use tarn_windows::{Greatest, TopRank, ranked_float, slide};

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::fold::{Events, Fold};
use crate::aggregates::function::{AggregateCall, AggregateFunction, require_scalar};
use crate::aggregates::ranked::{End, RankedSelection, TopN, best_values, ranked_by_value};
use crate::aggregates::windows::Windows;

pub struct Extreme {
    name: &'static str,
    end: End,
}

pub const MIN: Extreme = Extreme {
    name: "min",
    end: End::Least,
};
pub const MAX: Extreme = Extreme {
    name: "max",
    end: End::Greatest,
};

impl AggregateFunction for Extreme {
    fn name(&self) -> &'static str {
        self.name
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        require_scalar(self, input)?;
        Ok(input.clone())
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        Ok(Box::new(ExtremeFold {
            end: self.end,
            result: Arc::clone(call.result),
        }))
    }
}

struct ExtremeFold {
    end: End,
    result: FieldRef,
}

impl Fold for ExtremeFold {
    type State = TopN;

    fn lift(&self, events: &Events) -> Result<Vec<TopN>> {
        Ok(RankedSelection::single(self.end).states(ranked_by_value(events)?))
    }

    fn finish(&self, states: Vec<Option<TopN>>) -> Result<ArrayRef> {
        best_values(&states, &self.result)
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        match self.end {
            End::Greatest => greatest(windows, |rank| rank),
            // Flipping the bits of the ranks reverses their order.
            End::Least => greatest(windows, |rank| !rank),
        }
    }
}

/// The value of each window that is the greatest by `order` of its rank. `order` is its own
/// inverse.
fn greatest(windows: &Windows, order: impl Fn(i64) -> i64) -> Result<ArrayRef> {
    let input = windows.input;
    let ranks = input.ranks()?;
    let best_ranks = || {
        slide(windows.spans, ranks, |_, &rank| TopRank(order(rank)))
            .into_iter()
            .map(|top| order(top.0))
    };

    // The two most common types can be read back from their ranks, which saves tracking positions.
    match input.values.data_type() {
        DataType::Int64 => Ok(Arc::new(Int64Array::new(
            best_ranks().collect(),
            Some(windows.filled()),
        ))),
        DataType::Float64 if !input.has_negative_zero() => Ok(Arc::new(Float64Array::new(
            best_ranks().map(ranked_float).collect(),
            Some(windows.filled()),
        ))),
        _ => {
            let best = slide(windows.spans, ranks, |position, &rank| {
                Greatest::new(position, order(rank))
            });
            windows.values_at(best.iter().map(|best| best.position))
        }
    }
}
