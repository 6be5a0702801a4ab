//! Keeps the values of a streaming set up to date with its source's table.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use futures::TryStreamExt;
use tarn_common::logging::loggable;
use tarn_common::rows::scan_of;
use tarn_common::{Error, Result};
use tarn_windows::{Frame, Micros};

use crate::host::Host;
use crate::plan::{
    SourcePlan, all_stored, changed_rows, events_of, in_place_of, scans, source_state, streamed,
    versions_of,
};
use crate::stored::{
    Materialization, OnlineSet, Source, SourceState, WindowedFeatures, windowed_features,
};
use crate::streaming::{Contents, SLACK, StreamingValues, keys_of};

/// The most events that are applied in place. A larger change reloads all state, while reads go on.
const MAX_STEP: usize = 200_000;

/// Fails unless the features of `set` can stream. It reads no rows.
pub async fn check_streamable(host: &dyn Host, set: &OnlineSet) -> Result<()> {
    let features = all_stored(host, &set.features)?;
    let features = windowed_features(&features);
    let (plan, _, state) = streamable(host, &features[0].1.source).await?;
    empty_contents(host, &plan, &features, state).map(drop)
}

/// Whether `values` may go on taking the rows of their table: the set is not paused, its views are
/// the same, and the host's user still has the rights.
pub fn may_keep_following(
    host: &dyn Host,
    values: &StreamingValues,
    run: &Materialization,
    set: &OnlineSet,
) -> Result<bool> {
    let features = all_stored(host, &set.features)?;
    features
        .iter()
        .try_for_each(|feature| host.may_materialize(feature))?;
    let views = versions_of(host)?.views_of(&windowed_features(&features)[0].1.source.bindings)?;
    Ok(!run.paused && values.source().is_some_and(|source| source.views == views))
}

/// Brings `values` to the version of their table that `host` reads, or to the one that they were
/// paused at. Only one call may run at a time. After a failure they cannot be read.
pub async fn follow(
    host: &dyn Host,
    values: &StreamingValues,
    run: &Materialization,
    set: &OnlineSet,
) -> Result<()> {
    catch_up(host, values, run, set)
        .await
        .inspect_err(|error| values.replace(Err(error.clone())))
}

/// Does the work of [`follow`], which records a failure in `values`.
async fn catch_up(
    host: &dyn Host,
    values: &StreamingValues,
    run: &Materialization,
    set: &OnlineSet,
) -> Result<()> {
    let features = all_stored(host, &set.features)?;
    features
        .iter()
        .try_for_each(|feature| host.may_materialize(feature))?;
    let features = windowed_features(&features);
    let (mut plan, scan, mut current) = streamable(host, &features[0].1.source).await?;
    // Checking the table's contents would have each commit wait for an older version to be opened.
    current.contents.clear();

    // A paused set reads its table as it was at the pause.
    if let Some(paused) = set
        .source
        .as_ref()
        .filter(|previous| run.paused && previous.tables[0].table == current.tables[0].table)
    {
        let rows = [versions_of(host)?
            .scan_at(&scan, paused.tables[0].version)
            .await?];
        plan = plan.over(replace_scan(&plan.rows, |scan| in_place_of(scan, &rows))?);
        current.tables.clone_from(&paused.tables);
    }

    // Apply what has changed since the last time, if that can be known and is little.
    if let Some(previous) = values.source() {
        if previous == current {
            return Ok(());
        }
        match apply_changes(host, values, &plan, &features, &previous, &current).await {
            Ok(()) => return Ok(()),
            Err(error) => {
                tracing::debug!(
                    materialization = %run.name,
                    error = loggable(&error),
                    "reloading streaming values"
                );
            }
        }
    }

    // Or else load the history beside the old values, which are read until the new are whole.
    let mut contents = empty_contents(host, &plan, &features, current)?;
    let mut batches = streamed(host, &history(&plan, &features, contents.horizon)?).await?;
    while let Some(batch) = batches.try_next().await? {
        contents.add(&batch)?;
    }
    values.replace(Ok(contents));
    Ok(())
}

/// Applies the changes between two states of the source to `values`.
///
/// Added rows are folded in. An aggregate's state cannot forget one event, so if rows were removed,
/// all events of the affected keys are read again.
async fn apply_changes(
    host: &dyn Host,
    values: &StreamingValues,
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    previous: &SourceState,
    current: &SourceState,
) -> Result<()> {
    let changed = changed_rows(host, plan, previous, current).await?;
    let (key_columns, horizon) =
        values.with(|contents| Ok((contents.key_columns().to_vec(), contents.horizon)))?;
    let mut events = Vec::new();
    if let Some(rows) = changed.rows {
        events = gather(
            host,
            &history(&plan.over(rows), features, horizon)?,
            |batch| Ok(batch.clone()),
        )
        .await?;
    }

    // If rows were removed, replace the changed events with the whole history of their keys.
    let mut stale_keys = HashSet::new();
    if !changed.are_added && events.iter().any(|batch| batch.num_rows() > 0) {
        for batch in &events {
            stale_keys.extend(keys_of(&key_columns, batch)?);
        }
        let of_stale_keys = |batch: &RecordBatch| {
            let is_stale: BooleanArray = keys_of(&key_columns, batch)?
                .iter()
                .map(|key| Some(stale_keys.contains(key)))
                .collect();
            Ok(filter_record_batch(batch, &is_stale)?)
        };
        events = gather(host, &history(plan, features, horizon)?, of_stale_keys).await?;
    }

    values.change(|contents| {
        stale_keys.iter().for_each(|key| contents.forget(key));
        contents.source = Some(current.clone());
        events.iter().try_for_each(|batch| contents.add(batch))
    })
}

/// The plan of a source that can be followed, its one scan, and its state.
async fn streamable<'a>(
    host: &'a dyn Host,
    source: &Source,
) -> Result<(SourcePlan<'a>, TableScan, SourceState)> {
    let plan = SourcePlan::of(host, source).await?;
    let Ok([scan]) = <[TableScan; 1]>::try_from(scans(&plan.rows)?) else {
        return Err(not_row_by_row());
    };
    versions_of(host)?.check_streams(&scan)?;
    let state = source_state(host, source, &plan).map_err(|_| not_row_by_row())?;
    Ok((plan, scan, state))
}

/// The state of `features` before any event.
fn empty_contents(
    host: &dyn Host,
    plan: &SourcePlan,
    features: &WindowedFeatures,
    state: SourceState,
) -> Result<Contents> {
    // A stream hands over rows of the table, so the source's query is compiled to run on batches.
    let (events, groups) = events_of(plan, features)?;
    let empty = |scan: &TableScan| {
        in_place_of(
            scan,
            &[scan_of(
                Arc::clone(scan.projected_schema.inner()),
                Vec::new(),
            )?],
        )
    };
    let pipeline =
        tarn_dialect::compile_pipeline(host.default_state(), &replace_scan(&events, empty)?)
            .map_err(|_| not_row_by_row())?;

    let source = &features[0].1.source;
    let keys = source
        .entity
        .iter()
        .zip(plan.entity(source)?)
        .map(|(path, key)| Arc::new(Field::new(path.base(), key.data_type, true)));
    let threads = host.default_state().config().target_partitions();
    let mut contents = Contents::new(
        keys.collect(),
        events.schema().inner(),
        groups,
        pipeline,
        threads,
    )?;
    contents.source = Some(state);
    contents.horizon = host.now() - SLACK;
    Ok(contents)
}

fn not_row_by_row() -> Error {
    Error::new(
        "STREAMING takes a source that is one table or stream, filtered or projected row by row",
    )
    .with_help([
        "write TRIGGER ON TABLE UPDATE for any other; a view must be the materialization's owner's",
    ])
}

/// Plans the events that some feature's window holds at `horizon` or later.
fn history(plan: &SourcePlan, features: &WindowedFeatures, horizon: Micros) -> Result<LogicalPlan> {
    let recent = features.iter().map(|(_, windowed)| {
        plan.within(
            &windowed.source,
            Frame {
                end: Micros::MAX,
                ..windowed.window.to_window().frame(horizon)
            },
        )
    });
    let mut recent = recent.collect::<Result<Vec<_>>>()?;
    recent.dedup();
    let mut rows = LogicalPlanBuilder::from(plan.rows.clone());
    if let Some(in_any_window) = disjunction(recent) {
        rows = rows.filter(in_any_window)?;
    }
    Ok(events_of(&plan.over(rows.build()?), features)?.0)
}

/// Runs `events`, and collects the rows that `keep` returns of each batch. Fails if they are more
/// than [`MAX_STEP`].
async fn gather(
    host: &dyn Host,
    events: &LogicalPlan,
    keep: impl Fn(&RecordBatch) -> Result<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    let mut batches = streamed(host, events).await?;
    let mut all = Vec::new();
    let mut count = 0;
    while let Some(batch) = batches.try_next().await? {
        let kept = keep(&batch)?;
        count += kept.num_rows();
        all.push(kept);
        if count > MAX_STEP {
            return Err(Error::new("too many events changed"));
        }
    }
    Ok(all)
}

/// A copy of `plan` in which each scan is replaced by what `with` returns for it.
fn replace_scan(
    plan: &LogicalPlan,
    with: impl Fn(&TableScan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let replace = |plan| {
        Ok(if let LogicalPlan::TableScan(scan) = &plan {
            Transformed::yes(with(scan)?)
        } else {
            Transformed::no(plan)
        })
    };
    Ok(plan.clone().transform_up(replace)?.data)
}
