//! `min` and `max` of intervals, which go by length.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use super::interval_lengths::lengths;

/// The aggregates that stand in for `min` and `max`.
pub fn interval_extremes() -> [Arc<AggregateUDF>; 2] {
    [false, true].map(|is_longest| {
        let extreme = IntervalExtreme {
            is_longest,
            signature: Signature::any(1, Volatility::Immutable),
        };
        Arc::new(extreme.into())
    })
}

/// The one that stands in for `function`, if there is one.
pub fn interval_extreme(function: &AggregateUDF) -> Option<Arc<AggregateUDF>> {
    let [shortest, longest] = interval_extremes();
    match function.name() {
        "min" => Some(shortest),
        "max" => Some(longest),
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct IntervalExtreme {
    is_longest: bool,
    signature: Signature,
}

impl AggregateUDFImpl for IntervalExtreme {
    fn name(&self) -> &str {
        if self.is_longest {
            "interval_longest"
        } else {
            "interval_shortest"
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best {
            sign: if self.is_longest { 1 } else { -1 },
            score: None,
            interval: ScalarValue::try_from(call.return_type())?,
        }))
    }
}

/// The interval with the highest score so far. A score is the length times `sign`.
#[derive(Debug)]
struct Best {
    sign: i128,
    score: Option<i128>,
    interval: ScalarValue,
}

impl Accumulator for Best {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let lengths = lengths(&values[0])?;
        for (row, length) in lengths.as_primitive::<Decimal128Type>().iter().enumerate() {
            let score = length.map(|length| length * self.sign);
            if score > self.score {
                self.score = score;
                self.interval = ScalarValue::try_from_array(&values[0], row)?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.interval.clone())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
