//! The events of one streaming set, and the way in for more.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use datafusion::arrow::row::Rows;
use tarn_common::Result;
use tarn_common::convert::comparable;
use tarn_common::rows::{Pipeline, encode_rows};
use tarn_common::threads::locked;
use tarn_windows::Micros;

use crate::aggregates::{Events, FeatureState, SHARDS, sort_keys};
use crate::join::{Measure, MeasureGroup, instants};
use crate::stored::SourceState;

/// Events stay this long after they have left their window, for reads that began a moment ago and
/// for a clock that is set back.
pub const SLACK: Micros = 60_000_000;

/// Fewer events than this are not worth starting threads for.
const MIN_SHARED_ROWS: usize = 2048;

pub struct Contents {
    /// The state of the source whose rows it holds. `None` once it may hold others too, which were
    /// never committed.
    pub source: Option<SourceState>,
    /// The entity columns, and then the features.
    pub fields: Fields,
    /// The earliest time at which it can be read.
    pub horizon: Micros,
    /// From rows of the source's table to events.
    pipeline: Pipeline,
    groups: Vec<MeasureGroup>,
    features: Vec<StreamedFeature>,
    threads: usize,
}

struct StreamedFeature {
    /// The index of its group.
    group: usize,
    measure: Measure,
    state: Box<dyn FeatureState>,
}

impl Contents {
    /// No events yet. `keys` are the entity columns, and `events` the columns that `pipeline`
    /// gives.
    pub fn new(
        keys: Vec<FieldRef>,
        events: &SchemaRef,
        groups: Vec<MeasureGroup>,
        pipeline: Pipeline,
        threads: usize,
    ) -> Result<Self> {
        let mut fields = keys;
        let mut features = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            for measure in &group.measures {
                let input = measure.input.map_or(&DataType::Null, |input| {
                    events.field(group.carried[input]).data_type()
                });
                let state = measure
                    .aggregate
                    .evaluator(input, &measure.field)?
                    .stream(measure.window);
                features.push(StreamedFeature {
                    group: index,
                    measure: measure.clone(),
                    state,
                });
                fields.push(Arc::clone(&measure.field));
            }
        }
        let mut contents = Self {
            source: None,
            fields: fields.into(),
            horizon: Micros::MIN,
            pipeline,
            groups,
            features,
            threads,
        };
        // Types that cannot be ordered are refused now, and not at the first event.
        contents.add(&RecordBatch::new_empty(Arc::clone(events)))?;
        Ok(contents)
    }

    /// Which columns of the events are the entity's. All groups have the same.
    pub fn key_columns(&self) -> &[usize] {
        &self.groups[0].event_keys
    }

    /// Adds the events in some rows of the source's table.
    pub fn add_table_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        self.add(&self.pipeline.run(rows)?)
    }

    /// Adds events to every feature that they count for.
    pub fn add(&mut self, events: &RecordBatch) -> Result<()> {
        let keys = keys_of(self.key_columns(), events)?;
        let groups = self
            .groups
            .iter()
            .map(|group| GroupEvents::new(group, events, &keys))
            .collect::<Result<Vec<_>>>()?;
        let threads = if events.num_rows() < MIN_SHARED_ROWS {
            1
        } else {
            self.threads.min(self.features.len())
        };

        // Each thread takes the next feature that is waiting.
        let horizon = self.horizon;
        let waiting = Mutex::new(self.features.iter_mut());
        let work = || {
            for feature in std::iter::from_fn(|| locked(&waiting).next()) {
                groups[feature.group]
                    .add_to(feature, horizon)
                    .map_err(|error| feature.measure.blame(error))?;
            }
            Ok(())
        };

        // Not on the compute pool: while it waited there, this thread could pick up a read, which
        // wants its lock.
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let mut results = vec![work()];
            results.extend(
                helpers
                    .into_iter()
                    .map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic))),
            );
            results.into_iter().collect()
        })
    }

    /// The value at `now` of the feature with this index, for each key.
    pub fn read(&self, feature: usize, keys: &[Vec<u8>], now: Micros) -> Result<ArrayRef> {
        let feature = &self.features[feature];
        feature
            .state
            .read(keys, now)
            .map_err(|error| feature.measure.blame(error))
    }

    /// Removes all events of a key.
    pub fn forget(&mut self, key: &[u8]) {
        self.features
            .iter_mut()
            .for_each(|feature| feature.state.forget(key));
    }

    /// Moves the horizon forward, and frees what falls behind it in the shard of this `round`.
    pub fn sweep(&mut self, round: usize, horizon: Micros) {
        self.horizon = self.horizon.max(horizon);
        for feature in &mut self.features {
            feature.state.sweep(round % SHARDS, self.horizon);
        }
    }
}

/// The key of each event, as the online stores encode it.
pub fn keys_of(columns: &[usize], events: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    encode_rows(
        &columns
            .iter()
            .map(|&column| comparable(events.column(column)))
            .collect::<Vec<_>>(),
    )
}

/// A batch of events, as the features of one group see it.
struct GroupEvents<'a> {
    keys: &'a [Vec<u8>],
    times: Int64Array,
    /// Those that have a key and a time.
    known: Option<NullBuffer>,
    /// The columns that the group's measures refer to.
    carried: Vec<&'a ArrayRef>,
    /// What orders the events of one time, if any feature can tell.
    ties: Option<Rows>,
}

impl<'a> GroupEvents<'a> {
    fn new(group: &MeasureGroup, batch: &'a RecordBatch, keys: &'a [Vec<u8>]) -> Result<Self> {
        let times = instants(batch.column(group.event_time), true)?;
        let key_nulls = group
            .event_keys
            .iter()
            .map(|&key| batch.column(key).nulls());
        let known = key_nulls.fold(times.nulls().cloned(), |known, nulls| {
            NullBuffer::union(known.as_ref(), nulls)
        });
        let carried: Vec<&ArrayRef> = group
            .carried
            .iter()
            .map(|&column| batch.column(column))
            .collect();
        let ties = (!group.tie_break.is_empty())
            .then(|| sort_keys(group.tie_break.iter().map(|&column| carried[column])));
        Ok(Self {
            keys,
            times,
            known,
            ties: ties.transpose()?,
            carried,
        })
    }

    /// Gives `feature` the events that count for it at `horizon` or later.
    fn add_to(&self, feature: &mut StreamedFeature, horizon: Micros) -> Result<()> {
        let measure = &feature.measure;
        let input = measure.input.map(|input| self.carried[input]);
        let passes = measure
            .filter
            .map(|filter| self.carried[filter].as_boolean());
        let times = self.times.values();

        // An event counts if it is not too old, has a key, a time and a value, and passes the
        // filter.
        let earliest = measure.window.frame(horizon).start;
        let present = input
            .filter(|_| !measure.aggregate.keeps_nulls())
            .and_then(|input| input.logical_nulls());
        let complete = NullBuffer::union(self.known.as_ref(), present.as_ref());
        let counts = |row: usize| {
            times[row] >= earliest
                && complete
                    .as_ref()
                    .is_none_or(|complete| complete.is_valid(row))
                && passes.is_none_or(|passes| passes.is_valid(row) && passes.value(row))
        };
        let rows: UInt32Array = (0..times.len() as u32)
            .filter(|&row| counts(row as usize))
            .collect();

        let values = match input {
            Some(input) => take(input, &rows, None)?,
            None => Arc::new(NullArray::new(rows.len())),
        };
        let write_order = |index: usize, bytes: &mut Vec<u8>| {
            let row = rows.value(index) as usize;
            // With its sign bit flipped, a number's big-endian bytes sort as it does.
            bytes.extend((times[row] ^ i64::MIN).to_be_bytes());
            if let Some(ties) = &self.ties {
                bytes.extend(ties.row(row).data());
            }
        };
        let mut keys_and_times = rows
            .values()
            .iter()
            .map(|&row| (self.keys[row as usize].as_slice(), times[row as usize]));
        feature.state.add(
            &Events {
                values: &values,
                write_order: &write_order,
            },
            &mut keys_and_times,
            horizon,
        )
    }
}
