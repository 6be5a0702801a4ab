//! The length of an interval, with 30 days to a month.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Decimal128Array, IntervalMonthDayNanoArray, make_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use datafusion::common::Result;

pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub const NANOSECONDS: DataType = DataType::Decimal128(38, 0);

const DAY: i128 = 86_400_000_000_000;
const MONTH: i128 = 30 * DAY;

fn length_of(interval: IntervalMonthDayNano) -> i128 {
    i128::from(interval.months) * MONTH
        + i128::from(interval.days) * DAY
        + i128::from(interval.nanoseconds)
}

/// The length of each interval or duration.
pub fn lengths(values: &ArrayRef) -> Result<ArrayRef> {
    let lengths: Decimal128Array = match values.data_type() {
        DataType::Duration(unit) => {
            let step = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1000,
                TimeUnit::Nanosecond => 1,
            };
            cast(values, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .unary(|steps| i128::from(steps) * step)
        }
        _ => cast(values, &INTERVAL)?
            .as_primitive::<IntervalMonthDayNanoType>()
            .unary::<_, Decimal128Type>(length_of),
    };
    Ok(Arc::new(lengths.with_data_type(NANOSECONDS)))
}

/// Whether values of this type are intervals, or have intervals inside.
pub fn holds_intervals(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields
            .iter()
            .any(|field| holds_intervals(field.data_type())),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => holds_intervals(item.data_type()),
        other => matches!(other, DataType::Interval(_)),
    }
}

/// `values` with each interval, at any depth, replaced.
fn map_intervals(
    values: &ArrayRef,
    replace: &mut dyn FnMut(IntervalMonthDayNano) -> IntervalMonthDayNano,
) -> Result<ArrayRef> {
    if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let replaced = intervals.iter().map(|interval| interval.map(&mut *replace));
        return Ok(Arc::new(IntervalMonthDayNanoArray::from_iter(replaced)));
    }
    if !holds_intervals(values.data_type()) {
        return Ok(Arc::clone(values));
    }
    let data = values.to_data();
    let mut children = Vec::new();
    for child in data.child_data() {
        children.push(map_intervals(&make_array(child.clone()), replace)?.to_data());
    }
    Ok(make_array(
        data.into_builder().child_data(children).build()?,
    ))
}

/// `values` with each interval written in as many months, and then days, as fit in it. Arrow compares
/// such intervals by length.
pub fn justified(values: &ArrayRef) -> Result<ArrayRef> {
    map_intervals(values, &mut |interval| {
        let mut rest = length_of(interval);
        let mut take = |unit: i128| {
            let count = rest
                .div_euclid(unit)
                .clamp(i32::MIN.into(), i32::MAX.into());
            rest -= count * unit;
            count as i32
        };
        let months = take(MONTH);
        let days = take(DAY);
        IntervalMonthDayNano::new(months, days, rest as i64)
    })
}

/// The first interval of each length that has been seen.
#[derive(Debug, Default)]
pub struct FirstIntervals(HashMap<i128, IntervalMonthDayNano>);

impl FirstIntervals {
    /// `values` with each interval replaced by the first of its length.
    pub fn unify(&mut self, values: &ArrayRef) -> Result<ArrayRef> {
        map_intervals(values, &mut |interval| {
            *self.0.entry(length_of(interval)).or_insert(interval)
        })
    }

    pub fn size(&self) -> usize {
        self.0.capacity() * size_of::<(i128, IntervalMonthDayNano)>()
    }
}
