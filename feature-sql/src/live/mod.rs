//! Streaming features: their events in memory, folded when they are read.
//!
//! Nothing here is stored. The source's table is the one checkpoint, and a [`Live`] is a function of
//! one version of it, and of any rows that a stream hands over ahead of their commit. `lane` keeps
//! the events of one feature, and `picks` the values of those aggregates that give values back.

mod lane;
mod picks;

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use futures::TryStreamExt;
use tarn_udtf::convert::comparable;
use tarn_udtf::rows::{Pipeline, encode_rows, push_cell, scan_of};
use tarn_udtf::{Error, ErrorKind, Result};
use tarn_windows::{Frame, Micros};

use self::lane::{Events, Lane, SHARDS, lane_for};
use crate::define::SourcePlan;
use crate::host::Host;
use crate::join::Group;
use crate::materialize::{SourceState, Together, all_stored, changed_rows, in_place_of, scans, together};
use crate::read::{events_of, streamed};
use crate::{Materialization, OnlineSet, TableVersion};

/// Events stay this long after they have left their window, for reads that began a moment ago and
/// for a clock that is set back.
const SLACK: Micros = 60_000_000;
/// A commit that touches more events than this is taken in by loading afresh, while reads go on.
const MAX_STEP: usize = 200_000;
/// Fewer events than this are not worth starting threads for.
const MIN_SHARED_ROWS: usize = 2048;

/// The values of one streaming set.
#[derive(Default)]
pub struct Live(RwLock<Option<Result<Contents>>>);

struct Contents {
    /// What it holds the rows of. `None` once it holds others too that may never be committed.
    source: Option<SourceState>,
    /// The entity columns, and then the features.
    fields: Fields,
    /// From rows of the source's table to events.
    pipeline: Pipeline,
    groups: Vec<Group>,
    /// For each feature, its group, its measure there and its events.
    lanes: Vec<(usize, usize, Box<dyn Lane>)>,
    /// The earliest time at which it can be read.
    horizon: Micros,
}

fn stopped() -> Error {
    Error::of_kind(ErrorKind::Storage, "the streaming values are not available").with_help(["SHOW RUNS tells why"])
}

fn replace_scan(plan: &LogicalPlan, with: impl Fn(&TableScan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
    let replace = |plan| {
        Ok(if let LogicalPlan::TableScan(scan) = &plan { Transformed::yes(with(scan)?) } else { Transformed::no(plan) })
    };
    Ok(plan.clone().transform_up(replace)?.data)
}

impl Contents {
    fn new(host: &dyn Host, plan: &SourcePlan, features: &Together, source: SourceState) -> Result<Self> {
        let (events, groups) = events_of(plan, features)?;
        let empty =
            |scan: &TableScan| in_place_of(scan, &[scan_of(Arc::clone(scan.projected_schema.inner()), Vec::new())?]);
        let pipeline =
            Pipeline::compile(host.default_state(), &replace_scan(&events, empty)?).map_err(not_row_by_row)?;
        let entity = &features[0].1.source;
        let keys = entity
            .entity
            .iter()
            .zip(plan.entity(entity)?)
            .map(|(path, key)| Arc::new(Field::new(path.base(), key.data_type, true)));
        let (mut fields, mut lanes): (Vec<_>, _) = (keys.collect(), Vec::new());
        for (index, group) in groups.iter().enumerate() {
            for (place, measure) in group.measures.iter().enumerate() {
                let input = measure.input.map(|input| events.schema().field(group.carried[input]).data_type());
                lanes.push((index, place, lane_for(measure, input)));
                fields.push(Arc::clone(&measure.field));
            }
        }
        let mut contents =
            Self { source: Some(source), fields: fields.into(), pipeline, groups, lanes, horizon: host.now() - SLACK };
        // Types that cannot be ordered are refused now, and not at the first event.
        contents.add(&RecordBatch::new_empty(Arc::clone(events.schema().inner()))).map(|()| contents)
    }

    fn add(&mut self, events: &RecordBatch) -> Result<()> {
        let keys = keys_of(&self.groups[0].event_keys, events)?;
        let groups = self.groups.iter().map(|group| Events::new(group, events, &keys)).collect::<Result<Vec<_>>>()?;
        let add = |lanes: &mut dyn Iterator<Item = &mut (usize, usize, Box<dyn Lane>)>| -> Result<()> {
            for (group, place, lane) in lanes {
                let measure = &self.groups[*group].measures[*place];
                let added = lane.add(measure, &groups[*group], self.horizon);
                added.map_err(|error| within_feature(error, measure.field.name()))?;
            }
            Ok(())
        };
        if events.num_rows() < MIN_SHARED_ROWS {
            return add(&mut self.lanes.iter_mut());
        }
        // Not on the compute pool: while it waited there, this thread could pick up a read, which wants its lock.
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(self.lanes.len());
        let waiting = Mutex::new(self.lanes.iter_mut());
        let work = || add(&mut std::iter::from_fn(|| waiting.lock().unwrap_or_else(PoisonError::into_inner).next()));
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let joined = helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
            let results: Vec<_> = std::iter::once(work()).chain(joined).collect();
            results.into_iter().collect()
        })
    }
}

fn within_feature(error: Error, column: &str) -> Error {
    error.within(format_args!("feature {}", column.trim_start_matches('#')))
}

fn not_row_by_row(_: Error) -> Error {
    Error::new("STREAMING takes a source that is one table or stream, filtered or projected row by row")
        .with_help(["write TRIGGER ON TABLE UPDATE for any other; a view must be the materialization's owner's"])
}

fn keys_of(columns: &[usize], events: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    encode_rows(&columns.iter().map(|&column| comparable(events.column(column))).collect::<Vec<_>>())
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

impl Live {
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
        let mut plan = SourcePlan::of(host, source).await?;
        let [scan] = &scans(&plan.rows)?[..] else { return Err(not_row_by_row(stopped())) };
        host.check_streams(scan)?;
        let mut now = SourceState::of(host, source, &plan).map_err(not_row_by_row)?;
        if let Some(paused) =
            set.source.as_ref().filter(|then| run.paused && then.tables[0].table == now.tables[0].table)
        {
            let rows = [host.scan_at(scan, paused.tables[0].version).await?];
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
