//! The clock of a time zone, which skips and repeats hours.

use std::sync::Arc;

use chrono::{DateTime, Months, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::Result;

/// Timestamps as counts of their unit.
pub fn ticks(times: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .clone())
}

/// Converts between the instants of a timestamp type and what the clocks of its zone show.
pub struct Clock {
    pub zone: Tz,
    pub ticks_per_second: i64,
}

impl Clock {
    /// The clock of `zone`, for instants that count in `unit`.
    pub fn new(unit: TimeUnit, zone: &str) -> Result<Self> {
        let ticks_per_second = match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        };
        Ok(Self {
            zone: zone.parse()?,
            ticks_per_second,
        })
    }

    /// `None` for a type whose clock is that of UTC.
    pub fn of(data_type: &DataType) -> Result<Option<Self>> {
        let DataType::Timestamp(unit, Some(zone)) = data_type else {
            return Ok(None);
        };
        let clock = Self::new(*unit, zone)?;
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

    /// What the clock shows at each instant, as if it were UTC.
    pub fn wall_times(&self, instants: &ArrayRef) -> Result<ArrayRef> {
        let shown = ticks(instants)?.unary::<_, Int64Type>(|tick| {
            tick.saturating_add(self.second_of(tick).map_or(0, |time| self.offset_at(time)))
        });
        Ok(cast(&(Arc::new(shown) as ArrayRef), instants.data_type())?)
    }

    fn shows(&self, wall: i64, tick: i64) -> bool {
        let time = self.second_of(tick);
        time.is_some_and(|time| tick.checked_add(self.offset_at(time)) == Some(wall))
    }

    /// The instant of `wall` by the offset of the day before, and by that of the day after.
    fn readings(&self, wall: i64) -> Option<[i64; 2]> {
        let time = self.second_of(wall)?;
        let by_offset_in = |days| {
            wall.checked_sub(self.offset_at(time.checked_add_signed(TimeDelta::days(days))?))
        };
        Some([by_offset_in(-1)?, by_offset_in(1)?])
    }

    /// The instant at which the clock shows `wall`, for the bin of the instant `limit`.
    ///
    /// If the clock shows it twice, a day starts at the first, and a shorter bin at the last that
    /// is not after `limit`. If the clock skips it, the bin starts at the jump.
    pub fn bin_start(&self, wall: i64, limit: i64, is_day: bool) -> Option<i64> {
        let [before, after] = self.readings(wall)?;
        let candidates = [before, after]
            .into_iter()
            .filter(|&tick| tick <= limit && self.shows(wall, tick));
        let found = if is_day {
            candidates.min()
        } else {
            candidates.max()
        };
        Some(found.unwrap_or(before.min(limit)))
    }

    /// Adds the months and days of each interval by the calendar, and the rest as elapsed time.
    pub fn add(&self, instants: &ArrayRef, intervals: &ArrayRef) -> Result<ArrayRef> {
        let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
        let sums: Int64Array = try_binary(&ticks(instants)?, intervals, |tick, interval| {
            self.sum(tick, interval)
                .ok_or_else(|| ArrowError::ComputeError("Timestamp out of range".into()))
        })?;
        Ok(cast(&sums, instants.data_type())?)
    }

    /// What [`Self::add`] gives for one instant, or `None` if that is out of range.
    pub fn sum(&self, mut tick: i64, interval: IntervalMonthDayNano) -> Option<i64> {
        if interval.months != 0 {
            let months = Months::new(interval.months.unsigned_abs());
            tick = self.on_other_day(tick, |time| match interval.months {
                0.. => time.checked_add_months(months),
                _ => time.checked_sub_months(months),
            })?;
        }
        if interval.days != 0 {
            let days = TimeDelta::days(interval.days.into());
            tick = self.on_other_day(tick, |time| time.checked_add_signed(days))?;
        }
        let nanoseconds_per_tick = 1_000_000_000 / self.ticks_per_second;
        tick.checked_add(interval.nanoseconds.div_euclid(nanoseconds_per_tick))
    }

    /// The instant at which the clock shows the time of `tick`, on the day that `change` gives.
    ///
    /// A time that the clock shows twice keeps the offset of `tick`. One that it skips is moved
    /// forward by the length of the jump.
    fn on_other_day(
        &self,
        tick: i64,
        change: impl Fn(NaiveDateTime) -> Option<NaiveDateTime>,
    ) -> Option<i64> {
        let offset = self.offset_at(self.second_of(tick)?);
        let shown = self.second_of(tick.checked_add(offset)?)?;
        let seconds = (change(shown)? - shown).num_seconds();
        let unchanged_offset = tick.checked_add(seconds.checked_mul(self.ticks_per_second)?)?;
        let wall = unchanged_offset.checked_add(offset)?;
        if self.shows(wall, unchanged_offset) {
            return Some(unchanged_offset);
        }
        let [before, after] = self.readings(wall)?;
        let is_after = !self.shows(wall, before) && self.shows(wall, after);
        Some(if is_after { after } else { before })
    }
}
