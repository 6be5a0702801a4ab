//! Joins the labels and the events of some buckets.

use std::cmp::Ordering;
use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, take_arrays, take_record_batch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use tarn_common::batch::array_bytes;
use tarn_common::convert::comparable;
use tarn_common::{Error, ErrorKind, Result};
use tarn_windows::{Micros, Timeline};

use super::MeasureGroup;
use super::measure::measure_all;
use crate::aggregates::AggregateParameter;

/// Keys are numbered this many rows at a time, which keeps the numbers in the cache.
const STEP: usize = 8192;

/// What a number takes for one label, with the span that it is computed from.
const MEASURE_BYTES: usize = 16;

/// Gives each distinct key a dense number. Rows are laid out as [`Keyed`](super::buckets::Keyed) has
/// them.
pub struct KeyNumbering {
    columns: Range<usize>,
    known: Box<dyn GroupValues>,
}

impl KeyNumbering {
    pub fn new(rows: &RecordBatch, key_count: usize) -> Result<Self> {
        let columns = 1..1 + key_count;
        let keys = rows.schema().project(&Vec::from_iter(columns.clone()))?;
        let known = new_group_values(keys.into(), &GroupOrdering::None)?;
        Ok(Self { columns, known })
    }

    /// The number of each row's key.
    pub fn numbers(&mut self, rows: &RecordBatch) -> Result<Vec<u32>> {
        let mut numbers = Vec::with_capacity(rows.num_rows());
        let mut step = Vec::new();
        for start in (0..rows.num_rows()).step_by(STEP) {
            let rows = rows.slice(start, STEP.min(rows.num_rows() - start));
            self.known
                .intern(&rows.columns()[self.columns.clone()], &mut step)?;
            numbers.extend(step.iter().map(|&number| number as u32));
        }
        Ok(numbers)
    }

    /// How many distinct keys there are so far.
    pub fn len(&self) -> usize {
        self.known.len()
    }
}

/// What became of some labels.
pub enum Evaluated {
    /// The labels' original columns, with their rows in the order of key and time, and then the
    /// measures.
    Columns(Vec<ArrayRef>),
    /// The result would be too large. These parts of the labels are to be evaluated instead.
    Split(Vec<RecordBatch>),
}

/// Computes a group's measures for `labels`, if they take at most about `max_bytes`. Both inputs
/// are laid out as [`Keyed`](super::buckets::Keyed) has them.
pub fn evaluate(
    group: &MeasureGroup,
    labels: &RecordBatch,
    events: Option<&RecordBatch>,
    max_bytes: usize,
) -> Result<Evaluated> {
    let keys = 1..1 + group.label_keys.len();

    // Without events, every label gets the value of an empty window.
    let Some(events) = events else {
        let bytes = vec![MEASURE_BYTES * group.measures.len(); labels.num_rows()];
        if let Some(parts) = cut(&bytes, max_bytes) {
            let parts = parts
                .iter()
                .map(|part| labels.slice(part.start, part.len()));
            return Ok(Evaluated::Split(parts.collect()));
        }
        let nothing = group.measures.iter().map(|measure| {
            Ok(measure
                .aggregate
                .function
                .empty_window_value(measure.field.data_type())?
                .to_array_of_size(labels.num_rows())?)
        });
        return labels.columns()[keys.end..]
            .iter()
            .cloned()
            .map(Ok)
            .chain(nothing)
            .collect::<Result<_>>()
            .map(Evaluated::Columns);
    };
    if u32::try_from(events.num_rows() + labels.num_rows()).is_err() {
        return Err(Error::of_kind(
            ErrorKind::Resources,
            "one entity is past the limit of 2^32 rows",
        ));
    }

    // Give each distinct key a dense number, the same on both sides.
    let mut numbering = KeyNumbering::new(labels, keys.len())?;
    let label_keys = numbering.numbers(labels)?;
    let event_keys = numbering.numbers(events)?;

    // Sort both sides by key and time. No window ends after the earliest time, so a label without a
    // time sees nothing.
    let label_times: Vec<Micros> = labels
        .column(0)
        .as_primitive::<Int64Type>()
        .iter()
        .map(|time| time.unwrap_or(Micros::MIN))
        .collect();
    let (label_line, label_order) = Timeline::new(&label_keys, &label_times, numbering.len());
    let (event_line, mut event_order) = Timeline::new(
        &event_keys,
        events.column(0).as_primitive::<Int64Type>().values(),
        numbering.len(),
    );
    let carried = events.columns()[keys.end..].to_vec();
    drop(event_keys);

    let label_order = UInt32Array::from(label_order);
    let bytes = result_bytes(group, &carried, &event_line, &label_line, label_order.len());
    if let Some(parts) = cut(&bytes, max_bytes) {
        let sorted = take_record_batch(labels, &label_order)?;
        let parts = parts
            .iter()
            .map(|part| sorted.slice(part.start, part.len()));
        return Ok(Evaluated::Split(parts.collect()));
    }

    if !group.tie_break.is_empty() {
        break_ties(
            group.tie_break.iter().map(|&column| &carried[column]),
            &event_line,
            &mut event_order,
        )?;
    }
    let mut columns = take_arrays(&labels.columns()[keys.end..], &label_order, None)?;
    columns.extend(measure_all(
        &group.measures,
        &carried,
        &event_order.into(),
        &event_line,
        &label_line,
    )?);
    Ok(Evaluated::Columns(columns))
}

/// About how many bytes the measures take for each of the `count` positions of `labels`.
fn result_bytes(
    group: &MeasureGroup,
    carried: &[ArrayRef],
    events: &Timeline,
    labels: &Timeline,
    count: usize,
) -> Vec<usize> {
    let mut bytes = vec![MEASURE_BYTES * group.measures.len(); count];
    for measure in &group.measures {
        let (Some(input), false) = (measure.input, measure.field.data_type().is_primitive()) else {
            continue;
        };
        // An item takes the mean size of the values, and its position on the way.
        let item = 4 + array_bytes(&carried[input]) / carried[input].len();
        let Some(AggregateParameter::Count(most)) = measure.aggregate.parameter else {
            bytes.iter_mut().for_each(|bytes| *bytes += item);
            continue;
        };
        let spans = events.spans(labels, &[measure.window]);
        for (bytes, span) in bytes.iter_mut().zip(&spans[0]) {
            *bytes += item * most.min(span.len() as usize);
        }
    }
    bytes
}

/// Cuts rows of these sizes into runs of at most `max_bytes`, or of one row. `None` if one will do.
fn cut(sizes: &[usize], max_bytes: usize) -> Option<Vec<Range<usize>>> {
    let mut runs = Vec::new();
    let mut start = 0;
    let mut total = 0;
    for (row, size) in sizes.iter().enumerate() {
        total += size;
        if total > max_bytes && row > start {
            runs.push(start..row);
            start = row;
            total = *size;
        }
    }
    runs.push(start..sizes.len());
    (runs.len() > 1).then_some(runs)
}

/// Orders the events that share a key and a time by `columns`, NULL first.
fn break_ties<'a>(
    columns: impl Iterator<Item = &'a ArrayRef>,
    timeline: &Timeline,
    order: &mut [u32],
) -> Result<()> {
    let ties = timeline.ties();
    if ties.is_empty() {
        return Ok(());
    }
    let options = SortOptions {
        descending: false,
        nulls_first: true,
    };
    let comparators = columns
        .map(comparable)
        .map(|column| make_comparator(&column, &column, options))
        .collect::<Result<Vec<_>, _>>()?;
    for tie in ties {
        order[tie].sort_unstable_by(|&a, &b| {
            comparators
                .iter()
                .map(|compare| compare(a as usize, b as usize))
                .find(|ordering| ordering.is_ne())
                .unwrap_or(Ordering::Equal)
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_past_the_limit_is_a_run_of_its_own() {
        assert_eq!(cut(&[4, 5, 30, 1, 9], 10), Some(vec![0..2, 2..3, 3..5]));
        assert_eq!(cut(&[4, 6], 10), None);
        assert_eq!(cut(&[30], 10), None);
    }
}
