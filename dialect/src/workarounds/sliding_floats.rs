//! Float aggregates over a sliding frame, which keep no trace of the rows that have left it.
//!
//! ```text
//! SELECT sum(x) OVER (ORDER BY i ROWS 1 PRECEDING)
//! FROM (VALUES (1, 1e20), (2, 1e0), (3, 1e0)) AS t(i, x) ORDER BY i DESC LIMIT 1
//! DataFusion: 0.0
//! Tarn: 2.0
//! ```
//!
//! DataFusion subtracts each value that leaves the frame, which does not undo the rounding that
//! adding it caused. The accumulator here never subtracts.

use std::fmt::Debug;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;
use tarn_windows::{FloatSum, Moments, State};

/// The sliding accumulator for the aggregate that DataFusion calls `name`, if Tarn has one.
pub fn sliding_accumulator(name: &str) -> Option<Box<dyn Accumulator>> {
    Some(match name {
        "sum" => SlidingFrame::boxed(FloatSum, |sum, _| Some(sum.0)),
        "avg" => SlidingFrame::boxed(FloatSum, |sum, count| Some(sum.0 / count as f64)),
        "var" => SlidingFrame::boxed(Moments::of_float, |moments, _| moments.variance(true)),
        "var_pop" => SlidingFrame::boxed(Moments::of_float, |moments, _| moments.variance(false)),
        "stddev" => SlidingFrame::boxed(Moments::of_float, |moments, _| {
            moments.variance(true).map(f64::sqrt)
        }),
        "stddev_pop" => SlidingFrame::boxed(Moments::of_float, |moments, _| {
            moments.variance(false).map(f64::sqrt)
        }),
        _ => return None,
    })
}

/// The values of a sliding frame, in a queue made of two stacks.
///
/// Values enter `newer` and leave `older`. When `older` runs out, all of `newer` moves there. The
/// frame's aggregate is the top of `older` merged with `newer_fold`.
#[derive(Debug)]
struct SlidingFrame<S> {
    /// One state for each older value, with the oldest on top. Each aggregates its value and those
    /// below it in the stack, which arrived later.
    older: Vec<S>,
    newer: Vec<f64>,
    /// The aggregate of `newer`.
    newer_fold: S,
    /// Makes the state of a single value.
    lift: fn(f64) -> S,
    /// Computes the result from the frame's state and its number of values.
    finish: fn(S, usize) -> Option<f64>,
}

impl<S: State + Debug + Send + Sync + 'static> SlidingFrame<S> {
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

impl<S: State + Debug + Send + Sync + 'static> Accumulator for SlidingFrame<S> {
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
