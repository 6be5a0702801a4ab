//! Float aggregates over a sliding frame, which keep no trace of the rows that have left it.

use std::fmt::Debug;

use datafusion::arrow::array::Array;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::Result;
use datafusion::common::ScalarValue;
use datafusion::common::internal_err;
use datafusion::logical_expr::Accumulator;
use tarn_windows::FloatSum;
use tarn_windows::Moments;
use tarn_windows::State;

/// The accumulator for the aggregate that DataFusion calls `name`.
pub fn sliding_accumulator(name: &str) -> Option<Box<dyn Accumulator>> {
    Some(match name {
        "sum" => Frame::boxed(FloatSum, |sum, _| Some(sum.0)),
        "avg" => Frame::boxed(FloatSum, |sum, count| Some(sum.0 / count as f64)),
        "var" => Frame::boxed(Moments::of_float, |moments, _| moments.variance(true)),
        "var_pop" => Frame::boxed(Moments::of_float, |moments, _| moments.variance(false)),
        "stddev" => Frame::boxed(Moments::of_float, |moments, _| {
            moments.variance(true).map(f64::sqrt)
        }),
        "stddev_pop" => Frame::boxed(Moments::of_float, |moments, _| {
            moments.variance(false).map(f64::sqrt)
        }),
        _ => return None,
    })
}

/// A queue as two stacks. Values enter `newer`; when `older` runs out they all move there.
#[derive(Debug)]
struct Frame<S> {
    /// For each older value, the oldest last: the fold of it and the older ones that came after it.
    older: Vec<S>,
    newer: Vec<f64>,
    newer_fold: S,
    lift: fn(f64) -> S,
    finish: fn(S, usize) -> Option<f64>,
}

impl<S: State + Debug + Send + Sync + 'static> Frame<S> {
    fn boxed(lift: fn(f64) -> S, finish: fn(S, usize) -> Option<f64>) -> Box<dyn Accumulator> {
        Box::new(Self {
            older: Vec::new(),
            newer: Vec::new(),
            newer_fold: S::EMPTY,
            lift,
            finish,
        })
    }
}

impl<S: State + Debug + Send + Sync + 'static> Accumulator for Frame<S> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in cast(&values[0], &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
        {
            self.newer.push(value);
            self.newer_fold = self.newer_fold.merge((self.lift)(value));
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    /// The values that leave are always the oldest, so only their number matters.
    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].logical_null_count()..values[0].len() {
            if self.older.is_empty() {
                for value in self.newer.drain(..).rev() {
                    self.older.push(
                        (self.lift)(value).merge(self.older.last().copied().unwrap_or(S::EMPTY)),
                    );
                }
                self.newer_fold = S::EMPTY;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let fold = self
            .older
            .last()
            .map_or(self.newer_fold, |older| older.merge(self.newer_fold));
        let count = self.older.len() + self.newer.len();
        Ok(ScalarValue::Float64(
            (self.finish)(fold, count).filter(|_| count > 0),
        ))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.older.capacity() * size_of::<S>()
            + self.newer.capacity() * size_of::<f64>()
    }
}
