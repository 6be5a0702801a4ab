//! Aggregates of numbers whose state is a few numbers itself, such as a sum.
//!
//! Such a state is a [`State`] of the window kernel that can be made [`From`] one number. In a
//! batch it slides over the windows in linear time.

use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type,
};
use tarn_common::Result;
use tarn_windows::{State, slide};

use super::evaluator::Evaluator;
use super::fold::{Events, Fold};
use super::windows::{Windows, numbers};

/// The merged state of each window, and how many events each has. An empty one has
/// [`State::EMPTY`].
pub struct Merged<'a, S> {
    pub states: &'a [S],
    counts: Counts<'a>,
}

enum Counts<'a> {
    OfBatch(&'a Windows<'a>),
    OfStream(&'a [u64]),
}

impl<S> Merged<'_, S> {
    /// How many events the window at `index` holds.
    #[inline]
    pub fn count(&self, index: usize) -> u64 {
        match self.counts {
            Counts::OfBatch(windows) => windows.spans[index].len().into(),
            Counts::OfStream(counts) => counts[index],
        }
    }

    /// Which windows hold an event.
    pub fn filled(&self) -> NullBuffer {
        match self.counts {
            Counts::OfBatch(windows) => windows.filled(),
            Counts::OfStream(counts) => {
                BooleanBuffer::collect_bool(counts.len(), |index| counts[index] > 0).into()
            }
        }
    }

    /// A `DOUBLE` for each window, from its state and its count, or NULL if it is empty.
    pub fn to_floats(&self, value: impl Fn(&S, u64) -> f64) -> ArrayRef {
        let values = self
            .states
            .iter()
            .enumerate()
            .map(|(index, state)| value(state, self.count(index)));
        Arc::new(Float64Array::new(values.collect(), Some(self.filled())))
    }
}

/// Turns the merged states into values.
pub trait Finish<S>: Fn(&Merged<S>) -> Result<ArrayRef> + Send + Sync + 'static {}

impl<S, F: Fn(&Merged<S>) -> Result<ArrayRef> + Send + Sync + 'static> Finish<S> for F {}

/// An aggregate that reads its input as floats.
pub fn of_floats<S: State + From<f64> + Send + Sync + 'static>(
    finish: impl Finish<S>,
) -> Box<dyn Evaluator> {
    Box::new(Numeric::<Float64Type, f64, S, _> {
        read_as: DataType::Float64,
        finish,
        types: PhantomData,
    })
}

/// An aggregate that reads integers or decimals without rounding, as whole numbers of their last
/// digit.
pub fn of_exact<S: State + From<i128> + Send + Sync + 'static>(
    input: &DataType,
    finish: impl Finish<S>,
) -> Box<dyn Evaluator> {
    // Most such inputs are BIGINT, and then need no copy.
    if input.is_signed_integer() {
        return Box::new(Numeric::<Int64Type, i128, S, _> {
            read_as: DataType::Int64,
            finish,
            types: PhantomData,
        });
    }
    let read_as = DataType::Decimal128(38, exact_scale(input).unwrap_or(0));
    Box::new(Numeric::<Decimal128Type, i128, S, _> {
        read_as,
        finish,
        types: PhantomData,
    })
}

/// The digits after the point of an integer or a decimal. `None` for any other type.
pub fn exact_scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    }
}

/// Casts the input to the Arrow type `T`, widens each value to an `N`, and makes a state `S` of
/// that.
struct Numeric<T, N, S, F> {
    read_as: DataType,
    finish: F,
    types: PhantomData<fn(T, N) -> S>,
}

impl<T, N, S, F> Fold for Numeric<T, N, S, F>
where
    T: ArrowPrimitiveType,
    N: From<T::Native> + 'static,
    S: State + From<N> + Send + Sync + 'static,
    F: Finish<S>,
{
    /// With the number of events.
    type State = (u64, S);

    fn lift(&self, events: &Events) -> Result<Vec<(u64, S)>> {
        let values = numbers::<T>(events.values, &self.read_as)?;
        Ok(values.iter().map(|&x| (1, S::from(N::from(x)))).collect())
    }

    fn finish(&self, states: Vec<Option<(u64, S)>>) -> Result<ArrayRef> {
        let (counts, states): (Vec<u64>, Vec<S>) = states
            .into_iter()
            .map(|state| state.unwrap_or((0, S::EMPTY)))
            .unzip();
        (self.finish)(&Merged {
            states: &states,
            counts: Counts::OfStream(&counts),
        })
    }

    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        // The types decide the states, so aggregates with the same types can share them.
        let states = windows.shared::<N, Vec<S>>(|| {
            let values = numbers::<T>(&windows.input.values, &self.read_as)?;
            Ok(slide(windows.spans, &values, |_, &x| S::from(N::from(x))))
        })?;
        (self.finish)(&Merged {
            states: &states,
            counts: Counts::OfBatch(windows),
        })
    }
}
