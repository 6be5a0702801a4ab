//! A sorted batch as an aggregate sees it: one input, and each label's span of that input.

use std::any::{Any, TypeId};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, NullArray, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, filter, take};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use tarn_common::{Error, Result};
use tarn_windows::{Span, Subset, TopNPositions, ValueClasses, float_rank};

/// The values of the events that count, in the order of key and time. All aggregates and windows
/// over one input share it, and with it whatever is derived from the values.
pub struct AggregateInput {
    pub values: ArrayRef,
    /// Which of the batch's events those are, if not all.
    pub subset: Option<Subset>,
    ranks: OnceCell<ScalarBuffer<i64>>,
    classes: OnceCell<ValueClasses>,
    negative_zero: OnceCell<bool>,
}

impl AggregateInput {
    /// `values` is `None` for `*`, and `passes` is the feature's filter. `order` has the row at
    /// each position.
    pub fn new(
        values: Option<&ArrayRef>,
        passes: Option<&ArrayRef>,
        keeps_nulls: bool,
        order: &UInt32Array,
    ) -> Result<Self> {
        // An event counts if its filter is true, and its value is not an ignored NULL.
        let passes = passes.map(|passes| passes.as_boolean());
        let passing = passes.and_then(|passes| {
            NullBuffer::union(Some(&passes.values().clone().into()), passes.nulls())
        });
        let present = values
            .filter(|_| !keeps_nulls)
            .and_then(|values| values.logical_nulls());
        let counting = NullBuffer::union(passing.as_ref(), present.as_ref());

        let mut subset = None;
        let mut rows: ArrayRef = Arc::new(order.clone());
        if let Some(counting) = counting.filter(|counting| counting.null_count() > 0) {
            let counting = take(&BooleanArray::new(counting.into_inner(), None), order, None)?;
            subset = Some(Subset::new(counting.as_boolean().values().iter()));
            rows = filter(order, counting.as_boolean())?;
        }
        let values = match values {
            Some(values) => take(values, &rows, None)?,
            None => Arc::new(NullArray::new(rows.len())),
        };
        Ok(Self {
            values,
            subset,
            ranks: OnceCell::new(),
            classes: OnceCell::new(),
            negative_zero: OnceCell::new(),
        })
    }

    /// Integers that order and compare as the values do.
    pub fn ranks(&self) -> Result<&ScalarBuffer<i64>> {
        cached(&self.ranks, || match self.values.data_type() {
            floats if floats.is_floating() => {
                // Adding 0.0 gives -0.0 the rank of 0.0.
                let values = numbers::<Float64Type>(&self.values, &DataType::Float64)?;
                Ok(values.iter().map(|&x| float_rank(x + 0.0)).collect())
            }
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => {
                numbers::<Int64Type>(&self.values, &DataType::Int64)
            }
            integers if integers.is_signed_integer() => {
                numbers::<Int64Type>(&self.values, &DataType::Int64)
            }
            _ => dense_ranks(&self.values),
        })
    }

    /// The values grouped by equality.
    pub fn classes(&self) -> Result<&ValueClasses> {
        cached(&self.classes, || Ok(ValueClasses::new(self.ranks()?)))
    }

    /// Whether it is a `DOUBLE` with a -0.0, which its rank does not tell from 0.0.
    pub fn has_negative_zero(&self) -> bool {
        *self.negative_zero.get_or_init(|| {
            let floats = self
                .values
                .as_primitive_opt::<Float64Type>()
                .map_or(&[][..], |floats| floats.values());
            // No early exit, so that the loop is vectorized.
            floats.iter().fold(false, |found, x| {
                found | (x.to_bits() == (-0.0_f64).to_bits())
            })
        })
    }
}

/// `values` cast to `data_type`, whose values `T` describes.
pub fn numbers<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    data_type: &DataType,
) -> Result<ScalarBuffer<T::Native>> {
    Ok(cast(values, data_type)?
        .as_primitive::<T>()
        .values()
        .clone())
}

/// For each value, how many distinct values are less than it.
fn dense_ranks(values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(&[Arc::clone(values)])?;

    // Number the distinct values in the order in which they first occur.
    let mut distinct = foldhash::HashMap::default();
    let mut numbered = Vec::with_capacity(values.len());
    for row in &rows {
        let next = distinct.len();
        numbered.push(*distinct.entry(row).or_insert(next));
    }

    // Sort only the distinct values: text columns usually have few.
    let mut sorted: Vec<_> = distinct.into_iter().collect();
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    for (rank, &(_, number)) in (0..).zip(&sorted) {
        ranks[number] = rank;
    }
    Ok(numbered.into_iter().map(|number| ranks[number]).collect())
}

fn cached<T>(cell: &OnceCell<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => compute().map(|value| cell.get_or_init(|| value)),
    }
}

/// One input in one window of every label.
pub struct Windows<'a> {
    pub input: &'a AggregateInput,
    /// For each label, the positions of `input` that are in its window.
    pub spans: &'a [Span],
    shared: RefCell<HashMap<TypeId, Rc<dyn Any>>>,
}

impl<'a> Windows<'a> {
    pub fn new(input: &'a AggregateInput, spans: &'a [Span]) -> Self {
        Self {
            input,
            spans,
            shared: RefCell::default(),
        }
    }

    /// Computes something once for all aggregates that name the same `Key`, as `sum` and `avg` do
    /// their sums.
    pub fn shared<Key: 'static, T: 'static>(
        &self,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<Rc<T>> {
        let key = TypeId::of::<(Key, T)>();
        let known = self.shared.borrow().get(&key).cloned();
        if let Some(Ok(value)) = known.map(Rc::downcast) {
            return Ok(value);
        }
        let value = Rc::new(compute()?);
        self.shared.borrow_mut().insert(key, Rc::clone(&value) as _);
        Ok(value)
    }

    /// Which windows hold an event.
    pub fn filled(&self) -> NullBuffer {
        BooleanBuffer::collect_bool(self.spans.len(), |label| !self.spans[label].is_empty()).into()
    }

    /// For each window the value at one position, or NULL if it is empty.
    pub fn values_at(&self, positions: impl Iterator<Item = u32>) -> Result<ArrayRef> {
        let values = &self.input.values;
        if values.is_empty() {
            return Ok(new_null_array(values.data_type(), self.spans.len()));
        }
        let positions = positions
            .zip(self.spans)
            .map(|(position, span)| if span.is_empty() { 0 } else { position });
        Ok(take(
            values,
            &UInt32Array::new(positions.collect(), Some(self.filled())),
            None,
        )?)
    }

    /// For each window an array, of the type `result`, with the values at some positions.
    pub fn arrays_at(&self, selected: TopNPositions, result: &DataType) -> Result<ArrayRef> {
        let (DataType::List(item), Ok(_)) = (result, i32::try_from(selected.positions.len()))
        else {
            return Err(Error::new(
                "the arrays of one entity's labels are past the limit of 2^31 values",
            ));
        };
        let values = take(
            &self.input.values,
            &UInt32Array::from(selected.positions),
            None,
        )?;
        Ok(Arc::new(ListArray::try_new(
            Arc::clone(item),
            OffsetBuffer::from_lengths(selected.lengths),
            values,
            None,
        )?))
    }
}
