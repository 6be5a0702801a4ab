//! The events of one feature: a tree for each key, of what the feature's aggregate keeps.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::arrow::row::Rows;
use foldhash::HashMap;
use tarn_common::rows::push_cell;
use tarn_common::{Error, Result, type_name};
use tarn_windows::{ExactSum, FloatSum, Micros, Moments, Summary, Tree, Window};

use super::picks::{self, ranked};
use crate::define::Aggregate;
use crate::join::{Group, Measure, instants};

/// Keys are spread over this many maps, so that neither growing nor sweeping one holds up a read for long.
pub const SHARDS: usize = 256;

/// Where a window without limit keeps all that it will always hold, as one event.
const LONG_AGO: Micros = Micros::MIN + 1;

/// A batch of events, as the features of one group see it.
pub struct Events<'a> {
    keys: &'a [Vec<u8>],
    pub times: Int64Array,
    /// Those that have a key and a time.
    known: Option<NullBuffer>,
    carried: Vec<&'a ArrayRef>,
    /// What orders events of one time, if any feature can tell.
    pub ties: Option<Rows>,
}

impl<'a> Events<'a> {
    pub fn new(group: &Group, batch: &'a RecordBatch, keys: &'a [Vec<u8>]) -> Result<Self> {
        let times = instants(batch.column(group.event_time), true)?;
        let nulls = group.event_keys.iter().map(|&key| batch.column(key).nulls());
        let known = nulls.fold(times.nulls().cloned(), |known, nulls| NullBuffer::union(known.as_ref(), nulls));
        let carried: Vec<&ArrayRef> = group.carried.iter().map(|&column| batch.column(column)).collect();
        let ties = (!group.tie_break.is_empty()).then(|| ranked(group.tie_break.iter().map(|&column| carried[column])));
        Ok(Self { keys, times, known, ties: ties.transpose()?, carried })
    }
}

pub trait Lane: Send + Sync {
    /// Adds the events that count for `measure` at `horizon` or later.
    fn add(&mut self, measure: &Measure, events: &Events, horizon: Micros) -> Result<()>;
    /// Appends the cell of a key's value at `now`.
    fn read(&self, key: &[u8], now: Micros, row: &mut Vec<u8>) -> Result<()>;
    fn forget(&mut self, key: &[u8]);
    fn sweep(&mut self, shard: usize, horizon: Micros);
}

/// The summary of each of these rows of the events, given their values.
type Lift<S> = Box<dyn Fn(&ArrayRef, &[u32], &Events) -> Result<Vec<S>> + Send + Sync>;
/// The payload of the cell for a window's summary, or NULL.
type Finish<S> = Box<dyn Fn(Option<S>) -> Result<Option<Vec<u8>>> + Send + Sync>;

struct Trees<S> {
    window: Window,
    lift: Lift<S>,
    finish: Finish<S>,
    shards: Vec<HashMap<Box<[u8]>, Tree<S>>>,
}

fn shard(key: &[u8]) -> usize {
    foldhash::quality::FixedState::with_seed(0).hash_one(key) as usize % SHARDS
}

pub fn lane<S: Summary + Send + Sync + 'static>(
    window: Window,
    lift: impl Fn(&ArrayRef, &[u32], &Events) -> Result<Vec<S>> + Send + Sync + 'static,
    finish: impl Fn(Option<S>) -> Result<Option<Vec<u8>>> + Send + Sync + 'static,
) -> Box<dyn Lane> {
    let shards = std::iter::repeat_with(HashMap::default).take(SHARDS).collect();
    Box::new(Trees { window, lift: Box::new(lift), finish: Box::new(finish), shards })
}

impl<S: Summary + Send + Sync> Lane for Trees<S> {
    fn add(&mut self, measure: &Measure, events: &Events, horizon: Micros) -> Result<()> {
        let (frame, times) = (self.window.frame(horizon), events.times.values());
        let (input, passes) = (
            measure.input.map(|input| events.carried[input]),
            measure.filter.map(|filter| events.carried[filter].as_boolean()),
        );
        let present = input.filter(|_| !measure.aggregate.keeps_nulls()).and_then(|input| input.logical_nulls());
        let counting = NullBuffer::union(events.known.as_ref(), present.as_ref());
        let counts = |row: usize| {
            times[row] >= frame.start
                && counting.as_ref().is_none_or(|counting| counting.is_valid(row))
                && passes.is_none_or(|passes| passes.is_valid(row) && passes.value(row))
        };
        let rows: UInt32Array = (0..times.len() as u32).filter(|&row| counts(row as usize)).collect();
        let values =
            input.map_or_else(|| Ok(std::sync::Arc::new(NullArray::new(0)) as _), |input| take(input, &rows, None))?;
        for (&row, summary) in rows.values().iter().zip((self.lift)(&values, rows.values(), events)?) {
            let (key, time) = (events.keys[row as usize].as_slice(), times[row as usize]);
            let time = if self.window.duration.is_none() && time < frame.end { LONG_AGO } else { time };
            let trees = &mut self.shards[shard(key)];
            match trees.get_mut(key) {
                Some(tree) => tree.insert(time, summary),
                None => trees.entry(key.into()).or_default().insert(time, summary),
            }
        }
        Ok(())
    }

    fn read(&self, key: &[u8], now: Micros, row: &mut Vec<u8>) -> Result<()> {
        let summary = self.shards[shard(key)].get(key).and_then(|tree| tree.fold(self.window.frame(now)));
        (self.finish)(summary).map(|payload| push_cell(row, payload.as_deref()))
    }

    fn forget(&mut self, key: &[u8]) {
        self.shards[shard(key)].remove(key);
    }

    fn sweep(&mut self, shard: usize, horizon: Micros) {
        let frame = self.window.frame(horizon);
        self.shards[shard].retain(|_, tree| {
            let mut settled: Option<S> = None;
            match self.window.duration {
                Some(_) => tree.drain_before(frame.start, &mut drop),
                None => tree.drain_before(frame.end, &mut |event| match &mut settled {
                    Some(settled) => settled.absorb(&event),
                    None => settled = Some(event),
                }),
            }
            settled.into_iter().for_each(|settled| tree.insert(LONG_AGO, settled));
            !tree.is_empty()
        });
    }
}

fn floats<S>(values: &ArrayRef, lift: impl Fn(f64) -> S) -> Result<Vec<(u64, S)>> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().iter().map(|&x| (1, lift(x))).collect())
}

/// Integers or decimals, as whole numbers of their last digit.
fn exacts<S>(values: &ArrayRef, scale: i8, lift: impl Fn(i128) -> S) -> Result<Vec<(u64, S)>> {
    let values = cast(values, &DataType::Decimal128(38, scale))?;
    Ok(values.as_primitive::<Decimal128Type>().values().iter().map(|&x| (1, lift(x))).collect())
}

fn float_cell(value: Option<f64>) -> Result<Option<Vec<u8>>> {
    Ok(value.map(|value| value.to_le_bytes().into()))
}

/// The lane that gives what the point-in-time join gives for `measure`, over values of type `input`.
pub fn lane_for(measure: &Measure, input: Option<&DataType>) -> Box<dyn Lane> {
    let (aggregate, window, result) = (measure.aggregate, measure.window, measure.field.data_type().clone());
    let scale = match input {
        Some(DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale)) => {
            Some(*scale)
        }
        other => other.is_some_and(DataType::is_integer).then_some(0),
    };
    let unit = 10_f64.powi(scale.unwrap_or(0).into());
    match (aggregate, scale) {
        (Aggregate::Count, _) => lane(
            window,
            |_, rows, _| Ok(vec![1_u64; rows.len()]),
            |count| Ok(Some(count.unwrap_or(0).to_le_bytes().into())),
        ),
        (Aggregate::Sum | Aggregate::Avg, None) => {
            lane(
                window,
                |values, _, _| floats(values, FloatSum),
                move |sum| {
                    float_cell(sum.map(
                        |(count, FloatSum(sum))| if aggregate == Aggregate::Sum { sum } else { sum / count as f64 },
                    ))
                },
            )
        }
        (Aggregate::Avg, Some(scale)) => lane(
            window,
            move |values, _, _| exacts(values, scale, ExactSum::new),
            move |sum| float_cell(sum.map(|(count, sum)| sum.to_f64() / unit / count as f64)),
        ),
        (Aggregate::Sum, Some(scale)) => lane(
            window,
            move |values, _, _| exacts(values, scale, ExactSum::new),
            move |sum| {
                let cell = |total: i128| match result {
                    DataType::Int64 => Some(i64::try_from(total).ok()?.to_le_bytes().into()),
                    _ => (total.unsigned_abs() < 10_u128.pow(38)).then(|| total.to_le_bytes().into()),
                };
                let overflow = || Error::new(format!("the sum overflows {}", type_name(&result)));
                sum.map(|(_, sum)| sum.total().and_then(cell).ok_or_else(overflow)).transpose()
            },
        ),
        (Aggregate::VarPop | Aggregate::VarSamp | Aggregate::StddevPop | Aggregate::StddevSamp, _) => lane(
            window,
            move |values, _, _| {
                scale.map_or_else(
                    || floats(values, Moments::of_float),
                    |scale| exacts(values, scale, Moments::of_integer),
                )
            },
            move |moments| {
                let variance = moments.and_then(|(_, moments)| {
                    moments.variance(matches!(aggregate, Aggregate::VarSamp | Aggregate::StddevSamp))
                });
                let is_root = matches!(aggregate, Aggregate::StddevPop | Aggregate::StddevSamp);
                float_cell(
                    variance
                        .map(|variance| variance / (unit * unit))
                        .map(|variance| if is_root { variance.sqrt() } else { variance }),
                )
            },
        ),
        _ => picks::lane_for(aggregate, window),
    }
}
