//! `percentile_cont` and `median` of floats.
//!
//! DataFusion interpolates to six digits:
//!
//! ```text
//! SELECT round(percentile_cont(x, 0.123456789)) FROM (VALUES (0e0), (1e9)) AS t(x)
//! DataFusion: 123456000.0
//! Tarn: 123456789.0
//! ```
//!
//! And it adds the two middle values, which may overflow:
//!
//! ```text
//! SELECT median(x) = 1.5e308 FROM (VALUES (1.5e308), (1.5e308)) AS t(x)
//! DataFusion: false
//! Tarn: true
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::expressions::Literal;

/// What a call asks for.
#[derive(Debug)]
pub(super) struct Percentile {
    fraction: f64,
    is_descending: bool,
    is_distinct: bool,
    result: DataType,
}

impl Percentile {
    pub fn of(call: &AccumulatorArgs) -> Result<Self> {
        let fraction = match call
            .exprs
            .get(1)
            .map(|fraction| fraction.downcast_ref::<Literal>())
        {
            None => 0.5,
            Some(Some(fraction)) => fraction.value().cast_to(&DataType::Float64)?.try_into()?,
            Some(None) => return plan_err!("the fraction of a percentile must be a constant"),
        };
        Ok(Self {
            fraction,
            is_descending: call.order_bys.iter().any(|key| key.options.descending),
            is_distinct: call.is_distinct,
            result: call.return_type().clone(),
        })
    }

    pub fn accumulator(self) -> Box<dyn Accumulator> {
        Box::new(OneGroup {
            percentile: self,
            values: Vec::new(),
        })
    }

    pub fn groups_accumulator(self) -> Box<dyn GroupsAccumulator> {
        Box::new(Groups {
            percentile: self,
            groups: Vec::new(),
            capacity: 0,
        })
    }

    /// The percentile of `values`, which this reorders.
    fn value(&self, values: &mut Vec<f64>) -> Option<f64> {
        if self.is_distinct {
            values.sort_unstable_by(f64::total_cmp);
            values.dedup_by_key(|value| value.to_bits());
        }
        let order = |a: &f64, b: &f64| {
            if self.is_descending {
                b.total_cmp(a)
            } else {
                a.total_cmp(b)
            }
        };

        // Find the values on both sides of the position, and weigh them.
        let position = self.fraction * values.len().checked_sub(1)? as f64;
        let (_, &mut before, rest) = values.select_nth_unstable_by(position as usize, order);
        Some(match rest.iter().copied().min_by(order) {
            Some(after) if position.fract() > 0.0 && after != before => {
                before * (1.0 - position.fract()) + after * position.fract()
            }
            _ => before,
        })
    }
}

fn doubles(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive().clone())
}

/// A partial state, which has a list of `values` for each of `lengths`.
fn lists(values: Vec<f64>, lengths: impl IntoIterator<Item = usize>) -> Result<ListArray> {
    Ok(ListArray::try_new(
        Arc::new(Field::new_list_field(DataType::Float64, true)),
        OffsetBuffer::from_lengths(lengths),
        Arc::new(Float64Array::from(values)),
        None,
    )?)
}

/// The values in each row of a partial state.
fn rows_of(state: &ArrayRef) -> impl Iterator<Item = &[f64]> {
    let lists = state.as_list::<i32>();
    let values = lists.values().as_primitive::<Float64Type>().values();
    let rows = lists.value_offsets().windows(2);
    rows.map(|ends| &values[ends[0] as usize..ends[1] as usize])
}

/// The value of each row that counts.
fn counted<'a>(
    values: &'a Float64Array,
    filter: Option<&'a BooleanArray>,
) -> impl Iterator<Item = Option<f64>> + 'a {
    let is_kept = move |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
    let rows = values.iter().enumerate();
    rows.map(move |(row, value)| value.filter(|_| is_kept(row)))
}

#[derive(Debug)]
struct OneGroup {
    percentile: Percentile,
    values: Vec<f64>,
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.extend(doubles(&values[0])?.iter().flatten());
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::Float64(self.percentile.value(&mut self.values))
            .cast_to(&self.percentile.result)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let length = self.values.len();
        let state = lists(std::mem::take(&mut self.values), [length])?;
        Ok(vec![ScalarValue::List(Arc::new(state))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        rows_of(&states[0]).for_each(|values| self.values.extend(values));
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<f64>()
    }
}

struct Groups {
    percentile: Percentile,
    groups: Vec<Vec<f64>>,
    /// The number of values that all groups together have room for.
    capacity: usize,
}

impl Groups {
    fn add(&mut self, group: usize, values: &[f64]) {
        let group = &mut self.groups[group];
        self.capacity -= group.capacity();
        group.extend_from_slice(values);
        self.capacity += group.capacity();
    }

    fn take(&mut self, groups: EmitTo) -> Vec<Vec<f64>> {
        let taken = groups.take_needed(&mut self.groups);
        self.capacity -= taken.iter().map(Vec::capacity).sum::<usize>();
        taken
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups.resize_with(total, Vec::new);
        for (value, &group) in counted(&doubles(&values[0])?, filter).zip(groups) {
            self.add(group, value.as_slice());
        }
        Ok(())
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(groups).into_iter();
        let values =
            Float64Array::from_iter(groups.map(|mut values| self.percentile.value(&mut values)));
        Ok(cast(&values, &self.percentile.result)?)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = self.take(groups);
        Ok(vec![Arc::new(lists(
            groups.concat(),
            groups.iter().map(Vec::len),
        )?)])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize_with(total, Vec::new);
        for (values, &group) in rows_of(&states[0]).zip(groups) {
            self.add(group, values);
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = doubles(&values[0])?;
        let lengths = counted(&values, filter).map(|value| usize::from(value.is_some()));
        Ok(vec![Arc::new(lists(
            counted(&values, filter).flatten().collect(),
            lengths,
        )?)])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Vec<f64>>() + self.capacity * size_of::<f64>()
    }
}
