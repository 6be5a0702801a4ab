//! `date_bin`, which cuts the times of a zone by that zone's clock.
//!
//! ```text
//! SELECT date_bin(INTERVAL '1 day', TIMESTAMP '2024-01-31 00:30:00' AT TIME ZONE 'Europe/Paris')
//! DataFusion: 2024-01-30T01:00:00+01:00
//! Tarn: 2024-01-31T00:00:00+01:00
//! ```
//!
//! It also fails for a time that nanoseconds cannot hold:
//!
//! ```text
//! SELECT date_bin(INTERVAL '1 day', to_timestamp_seconds(10000000000))
//! DataFusion: NULL
//! Tarn: error: date_bin takes only times in the years 1678 to 2261
//! ```

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::compute::cast;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;

use crate::clock::{Clock, ticks};
use crate::wrapped::wrapped;

/// The function that replaces DataFusion's `date_bin`.
pub fn function() -> ScalarUDF {
    wrapped(date_bin(), invoke)
}

fn invoke(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let is_whole_days = match &call.args[0] {
        ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(stride))) => {
            stride.nanoseconds == 0
        }
        _ => false,
    };

    // From a given origin, a stride of hours measures elapsed time, whatever the clock does.
    let clock = Clock::of(&call.args[1].data_type())?;
    let Some(clock) = clock.filter(|_| is_whole_days || call.args.len() == 2) else {
        return checked(stock, call);
    };

    // Cut what the clock shows as if it were UTC, and then find the instant that it stands for.
    let rows = call.number_rows;
    let instants = call.args[1].to_array(rows)?;
    call.args[1] = clock.wall_times(&instants)?.into();
    if let Some(ColumnarValue::Scalar(origin)) = call.args.get_mut(2)
        && let Some(origin_clock) = Clock::of(&origin.data_type())?
    {
        let origin_clock = Clock {
            zone: clock.zone,
            ..origin_clock
        };
        *origin = ScalarValue::try_from_array(&origin_clock.wall_times(&origin.to_array()?)?, 0)?;
    }
    let starts = ticks(&checked(stock, call)?.to_array(rows)?)?;
    let limits = ticks(&instants)?;
    let starts = starts.iter().zip(&limits);
    let starts = starts.map(|(start, limit)| clock.bin_start(start?, limit?, is_whole_days));
    Ok(cast(&starts.collect::<Int64Array>(), instants.data_type())?.into())
}

/// Calls DataFusion's function, and fails where that gives NULL for a time out of range.
fn checked(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let rows = call.number_rows;
    let null_count = |values: &ColumnarValue| {
        values
            .to_array(rows)
            .map(|values| values.logical_null_count())
    };

    // Each NULL argument explains at most one NULL result. Any more come from an overflow.
    let argument_nulls = call.args.iter().map(null_count).sum::<Result<usize>>()?;
    let bins = stock.invoke_with_args(call)?;
    if null_count(&bins)? > argument_nulls {
        return Err(Error::new("date_bin takes only times in the years 1678 to 2261").into());
    }
    Ok(bins)
}
