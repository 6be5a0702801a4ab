//! Triggers: when a materialization runs by itself.

use std::collections::BTreeSet;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::future::try_join_all;
use tarn_common::{Error, Result};
use tarn_windows::{Frame, Micros};

use super::follow::check_streamable;
use crate::host::Host;
use crate::join::event_time;
use crate::plan::{SourcePlan, all_stored, changed_rows, collected, source_state};
use crate::stored::{
    Feature, Materialization, SECOND, Schedule, Trigger, Windowed, windowed_features,
};

/// After a failure a trigger waits a second, and twice as long after each further one, up to this.
const LONGEST_WAIT: Micros = 600 * SECOND;

/// When the trigger of `run` fires, if no table changes.
pub async fn next_due(
    host: &dyn Host,
    run: &Materialization,
    features: &[Feature],
) -> Result<Option<Micros>> {
    match &run.trigger {
        Some(Trigger::Cron { schedule, zone }) => {
            match Schedule::new(schedule, zone)?.next(run.ran_at) {
                None if run.run == 1 => Err(Error::new(format!(
                    "the schedule '{schedule}' names no time to come"
                ))),
                next => Ok(next),
            }
        }
        Some(Trigger::TableUpdate) => {
            let mut seen = BTreeSet::new();
            let mut times = Vec::new();
            for (_, windowed) in windowed_features(features) {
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

/// When the feature's values next change through the passing of time alone: when its window reaches
/// the next boundary or, for a rolling window, when a row enters or leaves it.
async fn next_change(
    host: &dyn Host,
    windowed: &Windowed,
    run: &Materialization,
) -> Result<Option<Micros>> {
    let window = windowed.window.to_window();
    let source = &windowed.source;
    let frame = window.frame(run.as_of);
    if let Some(grid) = window.grid {
        // An offline table has a window as soon as it ends, whatever its delay.
        let offline = (!run.offline.is_empty()).then(|| grid.floor(run.as_of) + grid.period);
        return Ok(offline
            .into_iter()
            .chain([frame.end + grid.period + window.delay])
            .min());
    }

    // For each edge of the frame that moves, find the first row that it will pass.
    let plan = SourcePlan::of(host, source).await?;
    let mut times = Vec::new();
    for edge in [frame.end]
        .into_iter()
        .chain(window.duration.map(|_| frame.start))
    {
        let rows = LogicalPlanBuilder::from(plan.rows.clone()).filter(plan.within(
            source,
            Frame {
                start: edge,
                end: Micros::MAX,
            },
        )?)?;
        let first = rows
            .aggregate(
                Vec::<Expr>::new(),
                [min(event_time(plan.time(source)?.expr))],
            )?
            .build()?;
        for batch in collected(host, &first).await? {
            times.extend(
                batch
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .iter()
                    .flatten()
                    .map(|time| run.as_of + (time - edge) + 1),
            );
        }
    }
    // A busy window moves over a row all the time. A hundredth of its length is soon enough.
    let pace = (window.duration.unwrap_or(0) / 100).clamp(SECOND, 60 * SECOND);
    Ok(times
        .into_iter()
        .min()
        .map(|time| time.max(run.as_of + pace)))
}

/// Whether the trigger of `run` should fire. A failure to find out counts as being due, so that the
/// run reports it.
pub async fn is_due(host: &dyn Host, run: &Materialization) -> bool {
    match run.trigger {
        _ if run.paused || run.is_streaming() => false,
        _ if run.due.is_some_and(|due| due <= host.now()) => true,
        Some(Trigger::TableUpdate) => has_changed(host, run).await.unwrap_or(true),
        _ => false,
    }
}

/// Whether the source of any table or set has changed since `run` read it.
async fn has_changed(host: &dyn Host, run: &Materialization) -> Result<bool> {
    let tables = run
        .offline
        .iter()
        .map(|table| (&table.features, &table.source));
    for (features, previous) in tables
        .chain(run.online.iter().map(|set| (&set.features, &set.source)))
        .collect::<Vec<_>>()
    {
        let features = all_stored(host, &features[..1])?;
        let source = &windowed_features(&features)[0].1.source;
        let plan = SourcePlan::of(host, source).await?;
        // A source that has lost its versions would otherwise run without pause.
        let Some(previous) = previous else {
            continue;
        };
        let current = source_state(host, source, &plan)?;
        if changed_rows(host, &plan, previous, &current)
            .await?
            .rows
            .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the latest runs failed, and the wait after them is not over. See [`LONGEST_WAIT`].
pub fn is_backing_off(host: &dyn Host, run: &Materialization) -> Result<bool> {
    let runs = host.runs(&run.name, 12)?;
    let failures = runs.iter().take_while(|run| run.has_failed()).count();
    Ok(failures > 0 && host.now() < runs[0].ended + (SECOND << (failures - 1)).min(LONGEST_WAIT))
}

/// Fails unless the source of each feature has versions, which `ON TABLE UPDATE` watches.
pub async fn check_watchable(host: &dyn Host, features: &[Feature]) -> Result<()> {
    for (feature, windowed) in windowed_features(features) {
        source_state(
            host,
            &windowed.source,
            &SourcePlan::of(host, &windowed.source).await?,
        )
        .map_err(|error| {
            error
                .within(format_args!(
                    "ON TABLE UPDATE cannot watch the source of feature {}",
                    feature.name
                ))
                .with_help(["write TRIGGER CRON, or keep the rows in a Delta table"])
        })?;
    }
    Ok(())
}

/// Fails unless the trigger of `run` can go on with the sources as `host` has them.
pub async fn check_trigger(host: &dyn Host, run: &Materialization) -> Result<()> {
    match run.trigger {
        Some(Trigger::TableUpdate) => {
            check_watchable(host, &all_stored(host, &run.features)?).await
        }
        Some(Trigger::Streaming) => {
            try_join_all(run.online.iter().map(|set| check_streamable(host, set)))
                .await
                .map(drop)
        }
        _ => Ok(()),
    }
}
