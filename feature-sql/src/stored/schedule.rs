//! Cron schedules, on the clocks of a time zone.

use std::fmt;

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::{GapInfo, Tz};
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use tarn_common::{Error, Result};
use tarn_windows::Micros;

pub const SECOND: Micros = 1_000_000;

/// A cron pattern on the clocks of a zone.
pub struct Schedule {
    cron: Cron,
    zone: Tz,
    /// Whether the pattern matches every hour. If so, it also fires in the hour that daylight
    /// saving repeats.
    is_hourly: bool,
}

impl Schedule {
    /// Parses a Quartz cron pattern and the name of a time zone.
    pub fn new(pattern: &str, zone: &str) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| {
            Error::new(format!("'{pattern}' is not a Quartz schedule: {why}")).with_help([
                "the fields are second, minute, hour, day, month, weekday and perhaps year, \
                 as in '0 30 2 * * ?'",
            ])
        };
        let fields: Vec<&str> = pattern.split_whitespace().collect();
        let [_, _, hour, day, _, weekday, ..] = fields[..] else {
            return Err(refuse(&"it has fewer than six fields"));
        };
        if [day, weekday]
            .iter()
            .all(|field| !["?", "*"].contains(field))
        {
            return Err(refuse(&"either its day or its weekday must be ?"));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Required)
            .alternative_weekdays(true)
            .sloppy_ranges(true)
            .build();
        let cron = parser.parse(pattern).map_err(|error| refuse(&error))?;
        let zone = zone.parse().map_err(|_| {
            Error::new(format!("there is no time zone '{zone}'"))
                .with_help(["zones look like 'Europe/Lisbon'"])
        })?;
        Ok(Self {
            cron,
            zone,
            is_hourly: ["*", "*/1", "0/1", "0-23"].contains(&hour),
        })
    }

    /// The instants at which to fire for the local `time`. A time that the clocks skip counts as
    /// the end of the gap. A time that they repeat counts twice only for an hourly schedule.
    fn instants(&self, time: NaiveDateTime) -> impl Iterator<Item = Micros> {
        let shown = self.zone.from_local_datetime(&time);
        let first = shown
            .earliest()
            .or_else(|| GapInfo::new(&time, &self.zone)?.end);
        first
            .into_iter()
            .chain(shown.latest().filter(|_| self.is_hourly))
            .map(|instant| instant.timestamp_micros())
    }

    /// The first time after `after` at which the schedule fires.
    pub fn next(&self, after: Micros) -> Option<Micros> {
        let now = DateTime::<Utc>::from_timestamp(after.div_euclid(SECOND), 0)?.naive_utc();

        // If the clocks are about to go back, local times that have passed come again. So search
        // both from the local time at the current offset and from that at the coming one.
        let starts = [now, now + TimeDelta::hours(3)]
            .map(|instant| now + self.zone.offset_from_utc_datetime(&instant).fix());
        let first_from = |start| {
            let times = std::iter::successors(Some(start), |time| {
                self.cron.find_next_occurrence(time, false).ok()
            });
            times
                .skip(1)
                .flat_map(|time| self.instants(time))
                .find(|&instant| instant > after)
        };
        starts.into_iter().filter_map(first_from).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_two(pattern: &str, zone: &str, after: &str) -> [String; 2] {
        let schedule = Schedule::new(pattern, zone).unwrap();
        let first = schedule
            .next(after.parse::<DateTime<Utc>>().unwrap().timestamp_micros())
            .unwrap();
        [first, schedule.next(first).unwrap()].map(|time| {
            DateTime::from_timestamp_micros(time)
                .unwrap()
                .format("%m-%d %H:%M")
                .to_string()
        })
    }

    #[test]
    fn a_time_that_the_clocks_skip_runs_at_the_end_of_the_gap() {
        // Berlin goes from 02:00 to 03:00 at 01:00 UTC.
        assert_eq!(
            next_two("0 30 2 * * ?", "Europe/Berlin", "2024-03-30T12:00:00Z"),
            ["03-31 01:00", "04-01 00:30"]
        );
    }

    #[test]
    fn a_time_that_the_clocks_repeat_runs_once_unless_the_schedule_is_hourly() {
        let after = "2024-10-27T00:00:00Z";
        assert_eq!(
            next_two("0 30 2 * * ?", "Europe/Berlin", after),
            ["10-27 00:30", "10-28 01:30"]
        );
        assert_eq!(
            next_two("0 30 * * * ?", "Europe/Berlin", after),
            ["10-27 00:30", "10-27 01:30"]
        );
    }
}
