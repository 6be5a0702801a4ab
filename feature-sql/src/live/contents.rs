//! The events of one streaming set, and the way in for more.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use tarn_common::convert::comparable;
use tarn_common::rows::{Pipeline, encode_rows, scan_of};
use tarn_common::threads::locked;
use tarn_common::{Error, Result};
use tarn_windows::Micros;

use super::lane::{Events, Lane, lane_for};
use crate::define::SourcePlan;
use crate::host::Host;
use crate::join::Group;
use crate::materialize::{SourceState, Together, in_place_of};
use crate::read::events_of;

/// Events stay this long after they have left their window, for reads that began a moment ago and
/// for a clock that is set back.
pub const SLACK: Micros = 60_000_000;
/// Fewer events than this are not worth starting threads for.
const MIN_SHARED_ROWS: usize = 2048;

pub struct Contents {
    /// What it holds the rows of. `None` once it holds others too that may never be committed.
    pub source: Option<SourceState>,
    /// The entity columns, and then the features.
    pub fields: Fields,
    /// From rows of the source's table to events.
    pub pipeline: Pipeline,
    pub groups: Vec<Group>,
    /// For each feature, its group, its measure there and its events.
    pub lanes: Vec<(usize, usize, Box<dyn Lane>)>,
    /// The earliest time at which it can be read.
    pub horizon: Micros,
    threads: usize,
}

pub fn replace_scan(plan: &LogicalPlan, with: impl Fn(&TableScan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
    let replace = |plan| {
        Ok(if let LogicalPlan::TableScan(scan) = &plan { Transformed::yes(with(scan)?) } else { Transformed::no(plan) })
    };
    Ok(plan.clone().transform_up(replace)?.data)
}

impl Contents {
    pub fn new(host: &dyn Host, plan: &SourcePlan, features: &Together, source: SourceState) -> Result<Self> {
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
        let (horizon, threads) = (host.now() - SLACK, host.default_state().config().target_partitions());
        let mut contents =
            Self { source: Some(source), fields: fields.into(), pipeline, groups, lanes, horizon, threads };
        // Types that cannot be ordered are refused now, and not at the first event.
        contents.add(&RecordBatch::new_empty(Arc::clone(events.schema().inner()))).map(|()| contents)
    }

    pub fn add(&mut self, events: &RecordBatch) -> Result<()> {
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
        let threads = self.threads.min(self.lanes.len());
        let waiting = Mutex::new(self.lanes.iter_mut());
        let work = || add(&mut std::iter::from_fn(|| locked(&waiting).next()));
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let joined = helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
            let results: Vec<_> = std::iter::once(work()).chain(joined).collect();
            results.into_iter().collect()
        })
    }
}

pub fn within_feature(error: Error, column: &str) -> Error {
    error.within(format_args!("feature {}", column.trim_start_matches('#')))
}

pub fn not_row_by_row(_: Error) -> Error {
    Error::new("STREAMING takes a source that is one table or stream, filtered or projected row by row")
        .with_help(["write TRIGGER ON TABLE UPDATE for any other; a view must be the materialization's owner's"])
}

pub fn keys_of(columns: &[usize], events: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    encode_rows(&columns.iter().map(|&column| comparable(events.column(column))).collect::<Vec<_>>())
}
