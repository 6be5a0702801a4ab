//! Triggers: when a materialization runs by itself.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::{GapInfo, Tz};
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Name, Outcome, Result};
use tarn_dialect::syntax::{Parser, quoted};
use tarn_windows::{Frame, Micros};

use super::{Materialization, SourceState, all_stored, changed_rows, find, together};
use crate::Feature;
use crate::define::{SourcePlan, Windowed};
use crate::host::Host;
use crate::join::event_time;
use crate::read::collected;

const SECOND: Micros = 1_000_000;
/// After a failure a trigger waits a second, and twice as long after each further one, up to this.
const LONGEST_WAIT: Micros = 600 * SECOND;

/// What runs a materialization. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is the SQL of its name")]
pub enum Trigger {
    Cron { schedule: String, zone: String },
    TableUpdate,
    Streaming,
}

impl Trigger {
    /// Reads what follows `TRIGGER`.
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        if parser.take("STREAMING") {
            return Ok(Self::Streaming);
        }
        if parser.take("ON TABLE UPDATE") {
            return Ok(Self::TableUpdate);
        }
        let position = parser.position();
        let schedule =
            parser.string_after("CRON")?.ok_or_else(|| parser.expected("CRON, ON TABLE UPDATE or STREAMING"))?;
        let zone = parser.string_after("TIME ZONE")?.unwrap_or("UTC".into());
        Schedule::new(&schedule, &zone).map_err(|error| error.at(position))?;
        Ok(Self::Cron { schedule, zone })
    }

    pub(super) fn keyword(&self) -> &'static str {
        match self {
            Self::Cron { .. } => "CRON",
            Self::TableUpdate => "ON TABLE UPDATE",
            Self::Streaming => "STREAMING",
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cron { schedule, zone } => write!(f, "CRON {} TIME ZONE {}", quoted(schedule), quoted(zone)),
            other => f.write_str(other.keyword()),
        }
    }
}

/// A cron pattern on the clocks of a zone.
struct Schedule {
    cron: Cron,
    zone: Tz,
    /// Whether it names no hour. Then it also runs in the hour that daylight saving repeats.
    is_hourly: bool,
}

impl Schedule {
    fn new(pattern: &str, zone: &str) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| {
            Error::new(format!("'{pattern}' is not a Quartz schedule: {why}")).with_help([
                "the fields are second, minute, hour, day, month, weekday and perhaps year, as in '0 30 2 * * ?'",
            ])
        };
        let fields: Vec<&str> = pattern.split_whitespace().collect();
        let [_, _, hour, day, _, weekday, ..] = fields[..] else { return Err(refuse(&"it has fewer than six fields")) };
        if [day, weekday].iter().all(|field| !["?", "*"].contains(field)) {
            return Err(refuse(&"either its day or its weekday must be ?"));
        }
        let parser =
            CronParser::builder().seconds(Seconds::Required).alternative_weekdays(true).sloppy_ranges(true).build();
        let cron = parser.parse(pattern).map_err(|error| refuse(&error))?;
        let zone = zone.parse().map_err(|_| {
            Error::new(format!("there is no time zone '{zone}'")).with_help(["zones look like 'Europe/Lisbon'"])
        })?;
        Ok(Self { cron, zone, is_hourly: ["*", "*/1", "0/1", "0-23"].contains(&hour) })
    }

    /// The instants at which the clocks show `time`. One that they skip counts as the end of the gap.
    fn instants(&self, time: NaiveDateTime) -> impl Iterator<Item = Micros> {
        let shown = self.zone.from_local_datetime(&time);
        let first = shown.earliest().or_else(|| GapInfo::new(&time, &self.zone)?.end);
        first.into_iter().chain(shown.latest().filter(|_| self.is_hourly)).map(|instant| instant.timestamp_micros())
    }

    fn next(&self, after: Micros) -> Option<Micros> {
        let now = DateTime::<Utc>::from_timestamp(after.div_euclid(SECOND), 0)?.naive_utc();
        // If the clocks are about to go back, times that they have shown come again.
        let starts =
            [now, now + TimeDelta::hours(3)].map(|instant| now + self.zone.offset_from_utc_datetime(&instant).fix());
        let first_from = |start| {
            let times = std::iter::successors(Some(start), |time| self.cron.find_next_occurrence(time, false).ok());
            times.skip(1).flat_map(|time| self.instants(time)).find(|&instant| instant > after)
        };
        starts.into_iter().filter_map(first_from).min()
    }
}

/// When the trigger of `run` fires, if no table changes.
pub async fn next_due(host: &dyn Host, run: &Materialization, features: &[Feature]) -> Result<Option<Micros>> {
    match &run.trigger {
        Some(Trigger::Cron { schedule, zone }) => match Schedule::new(schedule, zone)?.next(run.ran_at) {
            None if run.run == 1 => Err(Error::new(format!("the schedule '{schedule}' names no time to come"))),
            next => Ok(next),
        },
        Some(Trigger::TableUpdate) => {
            let (mut seen, mut times) = (BTreeSet::new(), Vec::new());
            for (_, windowed) in together(features) {
                if seen.insert((
                    windowed.source.relation_key(),
                    windowed.source.time.key(),
                    windowed.window.to_window(),
                )) {
                    times.extend(next_change(host, windowed, run).await?);
                }
            }
            Ok(times.into_iter().min())
        }
        _ => Ok(None),
    }
}

/// When the window next moves over a boundary, or for a rolling one, over a row.
async fn next_change(host: &dyn Host, windowed: &Windowed, run: &Materialization) -> Result<Option<Micros>> {
    let (window, source) = (windowed.window.to_window(), &windowed.source);
    let frame = window.frame(run.as_of);
    if let Some(grid) = window.grid {
        // An offline table has a window as soon as it ends, whatever its delay.
        let offline = (!run.offline.is_empty()).then(|| grid.floor(run.as_of) + grid.period);
        return Ok(offline.into_iter().chain([frame.end + grid.period + window.delay]).min());
    }
    let (plan, mut times) = (SourcePlan::of(host, source).await?, Vec::new());
    for edge in [frame.end].into_iter().chain(window.duration.map(|_| frame.start)) {
        let rows = LogicalPlanBuilder::from(plan.rows.clone())
            .filter(plan.within(source, Frame { start: edge, end: Micros::MAX })?)?;
        let first = rows.aggregate(Vec::<Expr>::new(), [min(event_time(plan.time(source)?.expr))])?.build()?;
        for batch in collected(host, &first).await? {
            times.extend(
                batch.column(0).as_primitive::<Int64Type>().iter().flatten().map(|time| run.as_of + (time - edge) + 1),
            );
        }
    }
    // A busy window moves over a row all the time. A hundredth of its length is soon enough.
    let pace = (window.duration.unwrap_or(0) / 100).clamp(SECOND, 60 * SECOND);
    Ok(times.into_iter().min().map(|time| time.max(run.as_of + pace)))
}

/// Trouble in finding out counts as being due, so that the run reports it.
pub async fn is_due(host: &dyn Host, run: &Materialization) -> bool {
    match run.trigger {
        _ if run.paused || run.is_streaming() => false,
        _ if run.due.is_some_and(|due| due <= host.now()) => true,
        Some(Trigger::TableUpdate) => has_changed(host, run).await.unwrap_or(true),
        _ => false,
    }
}

async fn has_changed(host: &dyn Host, run: &Materialization) -> Result<bool> {
    let tables = run.offline.iter().map(|table| (&table.features, &table.source));
    for (features, then) in tables.chain(run.online.iter().map(|set| (&set.features, &set.source))).collect::<Vec<_>>()
    {
        let features = all_stored(host, &features[..1])?;
        let source = &together(&features)[0].1.source;
        let plan = SourcePlan::of(host, source).await?;
        // A source that has lost its versions would otherwise run without pause.
        let (Some(then), now) = (then, SourceState::of(host, source, &plan)) else { continue };
        if changed_rows(host, &plan, then, &now?).await?.rows.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn is_backing_off(host: &dyn Host, run: &Materialization) -> Result<bool> {
    let runs = host.runs(&run.name, 12)?;
    let failures = runs.iter().take_while(|run| run.has_failed()).count();
    Ok(failures > 0 && host.now() < runs[0].ended + (SECOND << (failures - 1)).min(LONGEST_WAIT))
}

/// `ALTER MATERIALIZATION name {PAUSE | RESUME}`
pub async fn pause(host: &dyn Host, name: &Name, paused: bool) -> Result<Outcome> {
    let (run, mut states) = (find(host, name)?, Vec::new());
    if run.trigger.is_none() {
        return Err(name.error(format!("materialization {} has no trigger, and runs only on REFRESH", run.name)));
    }
    for set in run.online.iter().filter(|_| run.is_streaming() && paused && !run.paused) {
        let features = all_stored(host, &set.features[..1])?;
        let source = &together(&features)[0].1.source;
        states.push(SourceState::of(host, source, &SourcePlan::of(host, source).await?)?);
    }
    host.alter(&run.name, &|run| {
        run.paused = paused;
        run.online.iter_mut().zip(&states).for_each(|(set, state)| set.source = Some(state.clone()));
    })?;
    Ok(Outcome::Done(format!("{} materialization {}", if paused { "paused" } else { "resumed" }, run.name)))
}
