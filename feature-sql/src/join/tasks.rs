//! Divides the buckets into tasks that each fit in memory, and runs a task a step at a time.

use std::cmp::Reverse;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::human_readable_size;
use tarn_common::batch::{batch_bytes, compacted};
use tarn_common::{Error, ErrorKind, Result};

use super::MeasureGroup;
use super::buckets::{BUCKETS, Buckets, Slices, key_hashes, keyed_rows, slices};
use super::evaluate::{Evaluated, evaluate};
use super::own_labels;
use super::text_ids::{TextIds, with_hashed_texts};

/// Neighbouring buckets are evaluated together up to this many rows.
const TASK_ROWS: usize = 1 << 15;

/// Evaluating rows takes about this many times their size.
const WORKING_COPIES: usize = 2;

/// A guess at how many times the size of its events a task's own labels take.
const LABELS_PER_EVENT: usize = 8;

/// The bytes of labels, and of results, that one step may always take under a memory limit. A step
/// cannot be cancelled, so there is a bound even if there is no limit.
fn step_bytes(limit: usize) -> usize {
    (limit / 16).min(256 << 20)
}

/// The labels and the events of one group.
pub struct Sides {
    pub labels: Vec<Buckets>,
    pub events: Vec<Buckets>,
    /// Set if the events have ids in the place of their text keys. The labels get them as they are read.
    pub ids: Option<Arc<TextIds>>,
}

/// Some of the keys.
pub struct Task {
    buckets: Range<usize>,
    /// The buckets' keys are split into `shares` by more bits of their hash, and this task has one.
    share: u64,
    shares: u64,
    /// About how much memory the task takes.
    pub bytes: usize,
}

/// The rows and bytes that all `parts` have in these buckets.
pub fn size(parts: &[Buckets], buckets: &Range<usize>) -> (usize, usize) {
    parts
        .iter()
        .map(|part| part.size(buckets))
        .fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1))
}

/// The tasks for all keys that have labels. The largest come first, so that a hot key does not
/// finish alone.
pub fn tasks(sides: &Sides, group: &MeasureGroup, limit: usize) -> Vec<Task> {
    let labels_in = |buckets: &Range<usize>| {
        if group.own_labels.is_none() {
            return size(&sides.labels, buckets);
        }
        let (rows, bytes) = size(&sides.events, buckets);
        (rows, bytes * LABELS_PER_EVENT)
    };
    let both = |buckets: &Range<usize>| {
        let labels = labels_in(buckets);
        let events = size(&sides.events, buckets);
        (labels.0 + events.0, labels.1 + events.1)
    };

    // Join the small buckets.
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let is_small = |(rows, bytes)| rows <= TASK_ROWS && bytes <= step_bytes(limit);
    for bucket in 0..BUCKETS {
        match ranges.last_mut() {
            Some(last) if is_small(both(&(last.start..bucket + 1))) => last.end += 1,
            _ => ranges.push(bucket..bucket + 1),
        }
    }
    ranges.retain(|buckets| labels_in(buckets).0 > 0);
    ranges.sort_by_cached_key(|buckets| Reverse(both(buckets).0));

    // Split those with too many events. Labels need no split, since they are taken in steps.
    let mut tasks = Vec::new();
    for buckets in ranges {
        let events = size(&sides.events, &buckets).1;
        let shares = events.div_ceil((limit / 8).max(1)).max(1);
        let events = events / shares;
        let labels = labels_in(&buckets).1;
        let labels = labels.min(step_bytes(limit).max(events));
        tasks.extend((0..shares as u64).map(|share| Task {
            buckets: buckets.clone(),
            share,
            shares: shares as u64,
            bytes: WORKING_COPIES * (events + labels),
        }));
    }
    tasks
}

impl Task {
    /// The rows of `parts` that have this task's keys, with `ids` in the place of texts.
    fn rows(&self, parts: &[Buckets], key_count: usize, ids: Option<Arc<TextIds>>) -> Slices {
        let Self { share, shares, .. } = *self;
        let mine = move |rows: Result<RecordBatch>| {
            let mut rows = rows?;
            if let Some(ids) = &ids {
                let (keys, others) = rows.columns()[1..].split_at(key_count);
                let keys = ids.replace(keys, &with_hashed_texts(keys)?)?;
                rows = keyed_rows(Arc::clone(rows.column(0)), keys, others.to_vec())?;
            }
            if shares == 1 {
                return Ok(rows);
            }
            let hashes = key_hashes(&rows.columns()[1..=key_count], rows.num_rows())?;
            let is_mine = hashes.iter().map(|hash| (hash >> 16) % shares == share);
            let is_mine = BooleanArray::from(Vec::from_iter(is_mine));
            compacted(&filter_record_batch(&rows, &is_mine)?)
        };
        let has_rows =
            |rows: &Result<RecordBatch>| !rows.as_ref().is_ok_and(|rows| rows.num_rows() == 0);
        Box::new(
            slices(parts, &self.buckets)
                .filter(has_rows)
                .map(mine)
                .filter(has_rows),
        )
    }

    /// Reads the task's events, which must all be in memory at once.
    pub fn start(&self, sides: &Sides, group: &MeasureGroup, limit: usize) -> Result<RunningTask> {
        let key_count = group.label_keys.len();
        let mut unread = self.rows(&sides.events, key_count, None).peekable();
        let events = gather(&mut unread, limit / WORKING_COPIES)?;
        let event_bytes = events.as_ref().map_or(0, batch_bytes);
        if unread.peek().is_some() {
            return Err(too_large(limit));
        }

        // Each step sorts the events again, so a smaller step would mostly do that.
        let step_bytes = step_bytes(limit).max(event_bytes);
        let labels = match (&group.own_labels, &events) {
            (Some(which), Some(events)) => {
                own_labels::labels(which, events, key_count, step_bytes / 2)?
            }
            _ => self.rows(&sides.labels, key_count, sides.ids.clone()),
        };
        Ok(RunningTask {
            events,
            unread: labels.peekable(),
            waiting: Vec::new(),
            step_bytes,
        })
    }
}

/// A task that has read its events.
pub struct RunningTask {
    events: Option<RecordBatch>,
    /// The labels that have not been read, and those that have but were too many for one step.
    unread: Peekable<Slices>,
    waiting: Vec<RecordBatch>,
    step_bytes: usize,
}

impl RunningTask {
    /// Whether there are labels left.
    pub fn has_more(&mut self) -> bool {
        !self.waiting.is_empty() || self.unread.peek().is_some()
    }

    /// Evaluates the next labels, if there are any.
    pub fn step(&mut self, group: &MeasureGroup) -> Result<Option<Vec<ArrayRef>>> {
        loop {
            if self.waiting.is_empty() {
                self.waiting
                    .extend(gather(&mut self.unread, self.step_bytes)?);
            }
            let Some(labels) = self.waiting.pop() else {
                return Ok(None);
            };
            let result_bytes = WORKING_COPIES * self.step_bytes;
            match evaluate(group, &labels, self.events.as_ref(), result_bytes)? {
                Evaluated::Columns(columns) => return Ok(Some(columns)),
                Evaluated::Split(parts) => self.waiting.extend(parts.into_iter().rev()),
            }
        }
    }
}

/// Concatenates the next slices, up to the one that takes them past `bytes`.
fn gather(unread: &mut Peekable<Slices>, bytes: usize) -> Result<Option<RecordBatch>> {
    let mut slices = Vec::new();
    let mut total = 0;
    while let Some(slice) = unread.next_if(|_| total <= bytes).transpose()? {
        total += batch_bytes(&slice);
        slices.push(slice);
    }
    // A log that is in time order was read by several tasks. This restores its order, and saves a
    // sort.
    slices.sort_by_cached_key(|slice| slice.column(0).as_primitive::<Int64Type>().value(0));
    Ok(slices
        .first()
        .map(|first| concat_batches(first.schema_ref(), &slices))
        .transpose()?)
}

fn too_large(limit: usize) -> Error {
    let message = format!(
        "training_set needs all events of an entity at once, which takes more than the memory \
         limit of {}",
        human_readable_size(limit)
    );
    Error::of_kind(ErrorKind::Resources, message).with_help(["raise the limit (--memory-limit)"])
}
