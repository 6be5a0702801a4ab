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

use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;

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
    let starts = starts.map(|(start, limit)| clock.instant(start?, limit?, is_whole_days));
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

fn ticks(times: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .clone())
}

/// Converts between the instants of a timestamp type and what the clocks of its zone show.
struct Clock {
    zone: Tz,
    ticks_per_second: i64,
}

impl Clock {
    /// `None` for a type whose clock is that of UTC.
    fn of(data_type: &DataType) -> Result<Option<Self>> {
        let DataType::Timestamp(unit, Some(zone)) = data_type else {
            return Ok(None);
        };
        let ticks_per_second = match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        };
        let clock = Self {
            zone: zone.parse()?,
            ticks_per_second,
        };
        Ok((!["UTC", "+00:00"].contains(&&**zone)).then_some(clock))
    }

    fn second_of(&self, tick: i64) -> Option<NaiveDateTime> {
        DateTime::from_timestamp(tick.div_euclid(self.ticks_per_second), 0).map(|t| t.naive_utc())
    }

    /// How far the clock is ahead of UTC at the instant `time`.
    fn offset_at(&self, time: NaiveDateTime) -> i64 {
        let offset = self.zone.offset_from_utc_datetime(&time).fix();
        i64::from(offset.local_minus_utc()) * self.ticks_per_second
    }

    fn wall_times(&self, instants: &ArrayRef) -> Result<ArrayRef> {
        let shown = ticks(instants)?.unary::<_, Int64Type>(|tick| {
            tick.saturating_add(self.second_of(tick).map_or(0, |time| self.offset_at(time)))
        });
        Ok(cast(&(Arc::new(shown) as ArrayRef), instants.data_type())?)
    }

    /// The instant at which the clock shows `wall`, for the bin of the instant `limit`.
    ///
    /// If the clock shows it twice, a day starts at the first, and a shorter bin at the last that
    /// is not after `limit`. If the clock skips it, the bin starts at the jump.
    fn instant(&self, wall: i64, limit: i64, is_day: bool) -> Option<i64> {
        let time = self.second_of(wall)?;
        let before = wall - self.offset_at(time.checked_sub_signed(TimeDelta::days(1))?);
        let after = wall - self.offset_at(time.checked_add_signed(TimeDelta::days(1))?);
        let shows_wall = |tick: &i64| {
            let time = self.second_of(*tick);
            *tick <= limit && time.is_some_and(|time| tick + self.offset_at(time) == wall)
        };
        let candidates = [before, after].into_iter().filter(shows_wall);
        let found = if is_day {
            candidates.min()
        } else {
            candidates.max()
        };
        Some(found.unwrap_or(before.min(limit)))
    }
}
