//! `first_n(x, n)`, `last_n(x, n)`, `first_distinct(x, n)` and `last_distinct(x, n)`. Each gives an
//! array of at most `n` values, the oldest first.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use tarn_common::Result;
use tarn_common::convert::comparable;
use tarn_windows::{Span, TopNPositions};

use crate::aggregates::evaluator::Evaluator;
use crate::aggregates::fold::{Events, Fold};
use crate::aggregates::function::{AggregateCall, AggregateFunction, AggregateParameter};
use crate::aggregates::ranked::{End, RankedSelection, TopN, ranked_by, value_lists};
use crate::aggregates::windows::Windows;

pub struct FirstOrLastN {
    name: &'static str,
    /// The end of the order of time.
    end: End,
    is_distinct: bool,
}

pub const FIRST_N: FirstOrLastN = FirstOrLastN {
    name: "first_n",
    end: End::Least,
    is_distinct: false,
};
pub const LAST_N: FirstOrLastN = FirstOrLastN {
    name: "last_n",
    end: End::Greatest,
    is_distinct: false,
};
pub const FIRST_DISTINCT: FirstOrLastN = FirstOrLastN {
    name: "first_distinct",
    end: End::Least,
    is_distinct: true,
};
pub const LAST_DISTINCT: FirstOrLastN = FirstOrLastN {
    name: "last_distinct",
    end: End::Greatest,
    is_distinct: true,
};

impl AggregateFunction for FirstOrLastN {
    fn name(&self) -> &'static str {
        self.name
    }

    fn result_type(&self, input: &DataType) -> Result<DataType> {
        Ok(DataType::new_list(input.clone(), true))
    }

    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>> {
        let selection = RankedSelection {
            end: self.end,
            limit: call.count()? as u32,
            is_distinct: self.is_distinct,
        };
        Ok(Box::new(FirstOrLastNFold {
            selection,
            result: Arc::clone(call.result),
        }))
    }

    fn empty_window_value(&self, result: &DataType) -> Result<ScalarValue> {
        Ok(match result {
            DataType::List(item) => {
                ScalarValue::List(ScalarValue::new_list_nullable(&[], item.data_type()))
            }
            other => ScalarValue::try_from(other)?,
        })
    }

    fn parameter(&self) -> Option<AggregateParameter> {
        Some(AggregateParameter::Count(1))
    }

    fn depends_on_order(&self) -> bool {
        true
    }
}

struct FirstOrLastNFold {
    selection: RankedSelection,
    result: FieldRef,
}

impl Fold for FirstOrLastNFold {
    type State = TopN;

    fn lift(&self, events: &Events) -> Result<Vec<TopN>> {
        // Distinct values are told apart by their bytes, so equal floats need the same bits.
        let values = if self.selection.is_distinct {
            comparable(events.values)
        } else {
            Arc::clone(events.values)
        };
        Ok(self
            .selection
            .states(ranked_by(&values, events.write_order)?))
    }

    fn finish(&self, states: Vec<Option<TopN>>) -> Result<ArrayRef> {
        value_lists(states, &self.result)
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        let RankedSelection {
            end,
            limit,
            is_distinct,
        } = self.selection;
        let spans = windows.spans;
        let selected = match (end, is_distinct) {
            (End::Least, false) => consecutive(spans, |span| {
                span.start..span.end.min(span.start.saturating_add(limit))
            }),
            (End::Greatest, false) => consecutive(spans, |span| {
                span.start.max(span.end.saturating_sub(limit))..span.end
            }),
            (End::Least, true) => windows.input.classes()?.first(spans, limit as usize),
            (End::Greatest, true) => windows.input.classes()?.last(spans, limit as usize),
        };
        windows.arrays_at(selected, self.result.data_type())
    }
}

/// The positions in `part` of each span.
fn consecutive(spans: &[Span], part: impl Fn(&Span) -> std::ops::Range<u32>) -> TopNPositions {
    TopNPositions {
        positions: spans.iter().flat_map(&part).collect(),
        lengths: spans.iter().map(|span| part(span).len()).collect(),
    }
}
