//! Rows in the order of key and time.

use std::ops::Range;

use crate::window::{Micros, Window};

/// Consecutive positions of a [`Timeline`] or a [`Subset`](crate::Subset) of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The first position inside.
    pub start: u32,
    /// The first position after.
    pub end: u32,
}

impl Span {
    /// The number of positions.
    #[inline]
    pub fn len(self) -> u32 {
        self.end - self.start
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// The last position, if there is one.
    #[inline]
    pub fn last(self) -> Option<u32> {
        (!self.is_empty()).then(|| self.end - 1)
    }
}

/// The times of some rows, grouped by key and ascending within each key.
#[derive(Debug)]
pub struct Timeline {
    /// Where each key's rows start, and then the end.
    starts: Vec<u32>,
    times: Vec<Micros>,
}

impl Timeline {
    /// Orders fewer than 2^32 rows, whose keys are below `key_count`. Also returns the row at each
    /// position.
    ///
    /// A counting sort groups the keys and keeps their order, so a log that is already in time
    /// order needs no comparison sort.
    pub fn new(keys: &[u32], times: &[Micros], key_count: usize) -> (Self, Vec<u32>) {
        let mut starts = vec![0_u32; key_count + 1];
        keys.iter().for_each(|&key| starts[key as usize + 1] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);

        let mut next = starts.clone();
        let (mut order, mut sorted) = (vec![0_u32; keys.len()], vec![0; keys.len()]);
        for (row, (&key, &time)) in keys.iter().zip(times).enumerate() {
            let position = next[key as usize] as usize;
            next[key as usize] += 1;
            order[position] = row as u32;
            sorted[position] = time;
        }

        let mut pairs = Vec::new();
        for key in key_ranges(&starts) {
            let (times, rows) = (&mut sorted[key.clone()], &mut order[key]);
            if !times.is_sorted() {
                pairs.clear();
                pairs.extend(times.iter().copied().zip(rows.iter().copied()));
                // The stable sort merges runs that are in order, as the files of a table often are.
                pairs.sort_by_key(|&(time, _)| time);
                times.iter_mut().zip(rows).zip(&pairs).for_each(|((time, row), pair)| (*time, *row) = *pair);
            }
        }
        (Self { starts, times: sorted }, order)
    }

    /// The runs of two or more positions that share a key and a time, for the caller to order.
    pub fn ties(&self) -> Vec<Range<usize>> {
        let (mut ties, mut start) = (Vec::new(), 0);
        for run in key_ranges(&self.starts).flat_map(|key| self.times[key].chunk_by(|a, b| a == b)) {
            if run.len() > 1 {
                ties.push(start..start + run.len());
            }
            start += run.len();
        }
        ties
    }

    /// For each position of `labels`, the events of its key inside its frame of `window`. Both
    /// timelines must have the same key count.
    pub fn spans(&self, labels: &Timeline, window: Window) -> Vec<Span> {
        let mut spans = Vec::with_capacity(labels.times.len());
        for (events, key_labels) in key_ranges(&self.starts).zip(key_ranges(&labels.starts)) {
            let times = &self.times[..events.end];
            let (mut start, mut end) = (events.start, events.start);
            for &t in &labels.times[key_labels] {
                let frame = window.frame(t);
                start += count_before(&times[start..], frame.start);
                end += count_before(&times[end..], frame.end);
                spans.push(Span { start: start as u32, end: end as u32 });
            }
        }
        spans
    }
}

fn key_ranges(starts: &[u32]) -> impl Iterator<Item = Range<usize>> {
    starts.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize)
}

/// How many of the ascending `times` precede `limit`. Usually few do, so it strides from the front
/// and then bisects one stride, which has no branch to mispredict.
#[inline]
fn count_before(times: &[Micros], limit: Micros) -> usize {
    let (mut passed, mut stride) = (0, 16);
    while times.get(passed + stride).is_some_and(|&time| time < limit) {
        passed += stride;
        stride *= 2;
    }
    passed + times[passed..times.len().min(passed + stride)].partition_point(|&time| time < limit)
}
