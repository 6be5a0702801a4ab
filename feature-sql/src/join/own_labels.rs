//! Labels that come from the events. They are the rows of a materialization.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, take_arrays};
use datafusion::arrow::datatypes::Int64Type;
use tarn_common::Result;
use tarn_common::batch::array_bytes;
use tarn_windows::{Grid, Micros, Timeline};

use super::buckets::{Slices, keyed_rows};
use super::evaluate::KeyNumbering;
use super::group::{OwnLabels, WindowEnds};

/// The most labels in one batch.
const MAX_LABELS: usize = 1 << 20;

/// For each of `rows` events, the duration of the longest window that takes it.
fn durations(ends: &WindowEnds, carried: &[ArrayRef], rows: usize) -> Vec<Micros> {
    let mut durations = vec![0; rows];
    for reach in &ends.reaches {
        let filter = reach.filter.map(|column| carried[column].as_boolean());
        // An event whose filter has failed needs a label, which then reports the error.
        let has_failed = |row| {
            reach
                .error
                .is_some_and(|column| carried[column].is_valid(row))
        };
        for (row, duration) in durations.iter_mut().enumerate() {
            if filter
                .is_none_or(|passes| passes.is_valid(row) && passes.value(row) || has_failed(row))
            {
                *duration = reach.duration.max(*duration);
            }
        }
    }
    durations
}

/// The row of an event and the time of a label, for each end of a window that holds an event.
/// `order` has the row at each position of `timeline`.
fn window_ends(
    ends: &WindowEnds,
    carried: &[ArrayRef],
    timeline: &Timeline,
    order: Vec<u32>,
) -> impl Iterator<Item = (u32, Micros)> + use<> {
    let durations = durations(ends, carried, order.len());

    // Find the runs of window ends. They are few, and the labels may be very many.
    let WindowEnds {
        period,
        offset,
        delay,
        ..
    } = *ends;
    let runs = timeline.window_ends(
        Grid { period, offset },
        ends.first..=ends.last,
        |position| durations[order[position] as usize],
    );
    runs.into_iter().flat_map(move |(position, run)| {
        let row = order[position];
        run.step_by(period as usize)
            .map(move |end| (row, end.saturating_add(delay)))
    })
}

/// The labels for `events`, in batches of about `max_bytes`. Both are laid out as
/// [`Keyed`](super::buckets::Keyed) has them.
pub fn labels(
    which: &OwnLabels,
    events: &RecordBatch,
    key_count: usize,
    max_bytes: usize,
) -> Result<Slices> {
    let mut numbering = KeyNumbering::new(events, key_count)?;
    let numbers = numbering.numbers(events)?;
    let (keys, carried) = events.columns()[1..].split_at(key_count);

    // Each label is the row of an event with its key, and a time.
    let mut labels: Box<dyn Iterator<Item = (u32, Micros)> + Send> = match *which {
        OwnLabels::At(time) => {
            let mut rows = vec![0; numbering.len()];
            for (&number, row) in numbers.iter().zip(0..) {
                rows[number as usize] = row;
            }
            Box::new(rows.into_iter().map(move |row| (row, time)))
        }
        OwnLabels::WindowEnds(ref ends) => {
            let times = events.column(0).as_primitive::<Int64Type>().values();
            let (timeline, order) = Timeline::new(&numbers, times, numbering.len());
            Box::new(window_ends(ends, carried, &timeline, order))
        }
    };

    let key_bytes: usize = keys.iter().map(|key| array_bytes(key)).sum();
    let label_bytes = 2 * (size_of::<Micros>() + key_bytes / events.num_rows());
    let batch_size = (max_bytes / label_bytes).clamp(1, MAX_LABELS);
    let keys = keys.to_vec();
    Ok(Box::new(std::iter::from_fn(move || {
        let (rows, times): (Vec<u32>, Vec<Micros>) = labels.by_ref().take(batch_size).unzip();
        (!rows.is_empty()).then(|| {
            let keys = take_arrays(&keys, &UInt32Array::from(rows), None)?;
            let times: ArrayRef = Arc::new(Int64Array::from(times));
            let time = cast(&times, &super::keys::instant_type())?;
            keyed_rows(times, keys.clone(), keys.into_iter().chain([time]))
        })
    })))
}
