//! Streaming features: their events in memory, folded when they are read.
//!
//! Nothing here is stored. The source's table is the one checkpoint, and a [`Live`] is a function of
//! one version of it, and of any rows that a stream hands over ahead of their commit. `contents` has
//! a `lane` with the events of each feature, and `picks` the values of those aggregates that give values back.

mod contents;
mod lane;
mod picks;

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Fields;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use futures::TryStreamExt;
use tarn_common::rows::push_cell;
use tarn_common::{Error, ErrorKind, Result};
use tarn_windows::{Frame, Micros};

use self::contents::{Contents, SLACK, keys_of, not_row_by_row, replace_scan, within_feature};
use self::lane::SHARDS;
use crate::define::{Source, SourcePlan};
use crate::host::Host;
use crate::materialize::{SourceState, Together, all_stored, changed_rows, in_place_of, scans, together};
use crate::read::{events_of, streamed};
use crate::{Materialization, OnlineSet, TableVersion};

/// A commit that touches more events than this is taken in by loading afresh, while reads go on.
const MAX_STEP: usize = 200_000;

/// The values of one streaming set.
#[derive(Default)]
pub struct Live(RwLock<Option<Result<Contents>>>);

fn stopped() -> Error {
    Error::of_kind(ErrorKind::Storage, "the streaming values are not available").with_help(["SHOW RUNS tells why"])
}

/// The events that a window holds at `horizon`, or will.
fn history(plan: &SourcePlan, features: &Together, horizon: Micros) -> Result<LogicalPlan> {
    let recent = features.iter().map(|(_, windowed)| {
        plan.within(&windowed.source, Frame { end: Micros::MAX, ..windowed.window.to_window().frame(horizon) })
    });
    let mut recent = recent.collect::<Result<Vec<_>>>()?;
    recent.dedup();
    let rows = disjunction(recent)
        .into_iter()
        .try_fold(LogicalPlanBuilder::from(plan.rows.clone()), LogicalPlanBuilder::filter)?;
    Ok(events_of(&plan.over(rows.build()?), features)?.0)
}

/// The rows of `events` that `keep` marks, unless they are many.
async fn gather(
    host: &dyn Host,
    events: &LogicalPlan,
    keep: impl Fn(&RecordBatch) -> Result<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut all, mut count) = (streamed(host, events).await?, Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        all.push(keep(&batch).inspect(|kept| count += kept.num_rows())?);
        if count > MAX_STEP {
            return Err(Error::new("too many events changed"));
        }
    }
    Ok(all)
}

/// The plan of a source that can be followed, its one scan, and its state.
async fn streamable<'a>(host: &'a dyn Host, source: &Source) -> Result<(SourcePlan<'a>, TableScan, SourceState)> {
    let plan = SourcePlan::of(host, source).await?;
    let Ok([scan]) = <[TableScan; 1]>::try_from(scans(&plan.rows)?) else { return Err(not_row_by_row(stopped())) };
    host.check_streams(&scan)?;
    let state = SourceState::of(host, source, &plan).map_err(not_row_by_row)?;
    Ok((plan, scan, state))
}

impl Live {
    /// Fails unless the features of `set` can stream. It reads no rows.
    pub(crate) async fn check(host: &dyn Host, set: &OnlineSet) -> Result<()> {
        let features = all_stored(host, &set.features)?;
        let features = together(&features);
        let (plan, _, state) = streamable(host, &features[0].1.source).await?;
        Contents::new(host, &plan, &features, state).map(drop)
    }

    fn shared(&self) -> RwLockReadGuard<'_, Option<Result<Contents>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn exclusive(&self) -> RwLockWriteGuard<'_, Option<Result<Contents>>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, work: impl FnOnce(&Contents) -> Result<T>) -> Result<T> {
        // The cause may quote a row that the reader is not to see.
        self.shared().as_ref().and_then(|contents| contents.as_ref().ok()).map_or_else(|| Err(stopped()), work)
    }

    /// A failure halfway leaves values that are of no set of rows, so it stops all reading.
    fn change(&self, work: impl FnOnce(&mut Contents) -> Result<()>) -> Result<()> {
        let mut guard = self.exclusive();
        let Some(Ok(contents)) = &mut *guard else { return Err(stopped()) };
        work(contents).inspect_err(|error| *guard = Some(Err(error.clone())))
    }

    fn source(&self) -> Option<SourceState> {
        self.with(|contents| Ok(contents.source.clone())).ok().flatten()
    }

    /// The version of the table whose rows it holds, unless it has to load afresh.
    pub fn table(&self) -> Option<TableVersion> {
        self.source()?.tables.pop()
    }

    /// Why it has stopped, if it has.
    pub fn error(&self) -> Option<Error> {
        self.shared().as_ref()?.as_ref().err().cloned()
    }

    /// Whether it may go on taking the rows of its table, by its definitions and the host's user's rights.
    pub fn may_go_on(&self, host: &dyn Host, run: &Materialization, set: &OnlineSet) -> Result<bool> {
        let features = all_stored(host, &set.features)?;
        features.iter().try_for_each(|feature| host.may_materialize(feature))?;
        let views = host.views_of(&together(&features)[0].1.source.bindings)?;
        Ok(!run.paused && self.source().is_some_and(|source| source.views == views))
    }

    /// Brings it to the version of its table that `host` reads, or to the one that it was paused at.
    /// Only one call may run at a time.
    pub async fn follow(&self, host: &dyn Host, run: &Materialization, set: &OnlineSet) -> Result<()> {
        self.try_follow(host, run, set).await.inspect_err(|error| *self.exclusive() = Some(Err(error.clone())))
    }

    async fn try_follow(&self, host: &dyn Host, run: &Materialization, set: &OnlineSet) -> Result<()> {
        let features = all_stored(host, &set.features)?;
        features.iter().try_for_each(|feature| host.may_materialize(feature))?;
        let features = together(&features);
        let source = &features[0].1.source;
        let (mut plan, scan, mut now) = streamable(host, source).await?;
        // Checking them would have each commit wait for an older version to be opened.
        now.contents.clear();
        if let Some(paused) =
            set.source.as_ref().filter(|then| run.paused && then.tables[0].table == now.tables[0].table)
        {
            let rows = [host.scan_at(&scan, paused.tables[0].version).await?];
            plan = plan.over(replace_scan(&plan.rows, |scan| in_place_of(scan, &rows))?);
            now.tables.clone_from(&paused.tables);
        }
        if let Some(then) = self.source()
            && (then == now || self.amend(host, &plan, &features, &then, &now).await.is_ok())
        {
            return Ok(());
        }
        let mut contents = Contents::new(host, &plan, &features, now)?;
        let mut batches = streamed(host, &history(&plan, &features, contents.horizon)?).await?;
        while let Some(batch) = batches.try_next().await? {
            contents.add(&batch)?;
        }
        // Freed after the lock is.
        let _old = self.exclusive().replace(Ok(contents));
        Ok(())
    }

    /// Adds the rows that came. Where rows went, the keys that they had are read again.
    async fn amend(
        &self,
        host: &dyn Host,
        plan: &SourcePlan<'_>,
        features: &Together<'_>,
        then: &SourceState,
        now: &SourceState,
    ) -> Result<()> {
        let changed = changed_rows(host, plan, then, now).await?;
        let (columns, horizon) = self.with(|contents| Ok((contents.groups[0].event_keys.clone(), contents.horizon)))?;
        let (mut events, mut keys) = (Vec::new(), HashSet::new());
        if let Some(rows) = changed.rows {
            events = gather(host, &history(&plan.over(rows), features, horizon)?, |batch| Ok(batch.clone())).await?;
        }
        if !changed.are_added && events.iter().any(|batch| batch.num_rows() > 0) {
            events.iter().try_for_each(|batch| keys_of(&columns, batch).map(|own| keys.extend(own)))?;
            let of_keys = |batch: &RecordBatch| {
                let marks: BooleanArray =
                    keys_of(&columns, batch)?.iter().map(|key| Some(keys.contains(key))).collect();
                Ok(filter_record_batch(batch, &marks)?)
            };
            events = gather(host, &history(plan, features, horizon)?, of_keys).await?;
        }
        self.change(|contents| {
            contents.lanes.iter_mut().for_each(|(.., lane)| keys.iter().for_each(|key| lane.forget(key)));
            contents.source = Some(now.clone());
            events.iter().try_for_each(|batch| contents.add(batch))
        })
    }

    /// Takes rows of its table ahead of their commit. From then on it cannot [`Self::follow`] without
    /// a [`Self::distrust`].
    pub fn take(&self, rows: &RecordBatch) -> Result<()> {
        self.change(|contents| contents.pipeline.run(rows).and_then(|events| contents.add(&events)))
    }

    /// Has the next [`Self::follow`] load afresh. Until then it is read as it is.
    pub fn distrust(&self) {
        let _ = self.change(|contents| {
            contents.source = None;
            Ok(())
        });
    }

    /// Lets go of the events that no window can hold again, for a share of the keys that `turn` picks.
    pub fn sweep(&self, turn: usize, now: Micros) {
        let _ = self.change(|contents| {
            contents.horizon = contents.horizon.max(now - SLACK);
            contents.lanes.iter_mut().for_each(|(.., lane)| lane.sweep(turn % SHARDS, contents.horizon));
            Ok(())
        });
    }

    /// Its columns, and how many of them are keys.
    pub(crate) fn columns(&self) -> Result<(Fields, usize)> {
        self.with(|contents| Ok((contents.fields.clone(), contents.fields.len() - contents.lanes.len())))
    }

    /// For each key, a row of cells with the `chosen` features at `now`, and NULL for the others.
    pub(crate) fn read(
        &self,
        fields: &Fields,
        keys: &[Vec<u8>],
        chosen: &[usize],
        now: Micros,
    ) -> Result<Vec<Vec<u8>>> {
        self.with(|contents| {
            if contents.fields != *fields || now < contents.horizon {
                return Err(Error::of_kind(
                    ErrorKind::Conflict,
                    "the streaming values have moved on since this read began",
                ));
            }
            let row = |key: &Vec<u8>| {
                let mut row = Vec::new();
                for (index, (group, place, lane)) in contents.lanes.iter().enumerate() {
                    match chosen.contains(&index) {
                        true => lane.read(key, now, &mut row).map_err(|error| {
                            within_feature(error, contents.groups[*group].measures[*place].field.name())
                        })?,
                        false => push_cell(&mut row, None),
                    }
                }
                Ok(row)
            };
            keys.iter().map(row).collect()
        })
    }
}
