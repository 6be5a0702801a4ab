//! The length of an interval, with 30 days to a month.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::Result;

pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub const NANOSECONDS: DataType = DataType::Decimal128(38, 0);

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
            .unary::<_, Decimal128Type>(|x| {
                (i128::from(x.months) * 30 + i128::from(x.days)) * 86_400_000_000_000
                    + i128::from(x.nanoseconds)
            }),
    };
    Ok(Arc::new(lengths.with_data_type(NANOSECONDS)))
}
