//! Rows in the order of key and time.

use std::hint::select_unpredictable;
use std::ops::{Range, RangeInclusive};

use crate::window::{Grid, Micros, Window};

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
    /// The position at which each key's rows start, and last the number of rows.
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
        // Count the rows of each key, then turn the counts into start offsets.
        let mut starts = vec![0_u32; key_count + 1];
        keys.iter().for_each(|&key| starts[key as usize + 1] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);

        // Copy each row to the next free position of its key.
        let mut next = starts.clone();
        let mut order = vec![0_u32; keys.len()];
        let mut sorted = vec![0; keys.len()];
        for (row, (&key, &time)) in keys.iter().zip(times).enumerate() {
            let position = next[key as usize] as usize;
            next[key as usize] += 1;
            order[position] = row as u32;
            sorted[position] = time;
        }

        // Sort the rows of each key by time, unless they came in order.
        let mut pairs = Vec::new();
        for key in key_ranges(&starts) {
            let times = &mut sorted[key.clone()];
            let rows = &mut order[key];
            if !times.is_sorted() {
                pairs.clear();
                pairs.extend(times.iter().copied().zip(rows.iter().copied()));
                // The stable sort merges runs that are in order, as the files of a table often are.
                pairs.sort_by_key(|&(time, _)| time);
                times
                    .iter_mut()
                    .zip(rows)
                    .zip(&pairs)
                    .for_each(|((time, row), pair)| (*time, *row) = *pair);
            }
        }
        (
            Self {
                starts,
                times: sorted,
            },
            order,
        )
    }

    /// The runs of two or more positions that share a key and a time, for the caller to order.
    pub fn ties(&self) -> Vec<Range<usize>> {
        let mut ties = Vec::new();
        let mut start = 0;
        for run in key_ranges(&self.starts).flat_map(|key| self.times[key].chunk_by(|a, b| a == b))
        {
            if run.len() > 1 {
                ties.push(start..start + run.len());
            }
            start += run.len();
        }
        ties
    }

    /// For each key, the boundaries of `grid` among `ends` at which a window holds one of its events,
    /// as runs. A run has the position of such an event. `duration` gives the length of the window
    /// that takes the event at a position.
    pub fn window_ends(
        &self,
        grid: Grid,
        ends: RangeInclusive<Micros>,
        duration: impl Fn(usize) -> Micros,
    ) -> Vec<(usize, RangeInclusive<Micros>)> {
        let mut runs: Vec<(usize, RangeInclusive<Micros>)> = Vec::new();
        for key in key_ranges(&self.starts) {
            // The first boundary after this key's runs so far.
            let mut next = *ends.start();
            for position in key.clone() {
                // An event at t is in the windows that end after t, up to t + duration.
                let t = self.times[position];
                let last = grid
                    .floor(t.saturating_add(duration(position)))
                    .min(*ends.end());
                let first = grid.floor(t).saturating_add(grid.period).max(next);
                if first > last {
                    continue;
                }
                match runs.last_mut() {
                    Some((earlier, run)) if first == next && key.contains(earlier) => {
                        *run = *run.start()..=last
                    }
                    _ => runs.push((position, first..=last)),
                }
                next = last.saturating_add(grid.period);
            }
        }
        runs
    }

    /// For each of `windows` and each position of `labels`, the events of its key inside its frame.
    /// Both timelines must have the same key count.
    ///
    /// All windows are handled in one pass, because the CPU overlaps their searches, and because
    /// adjacent windows whose frames end at the same time share the search for that end.
    pub fn spans(&self, labels: &Timeline, windows: &[Window]) -> Vec<Vec<Span>> {
        // Each window has two cursors into the events, for its start and its end, and its results.
        let mut cursors: Vec<_> = windows
            .iter()
            .map(|&window| (window, 0, 0, Vec::with_capacity(labels.times.len())))
            .collect();
        for (events, key_labels) in key_ranges(&self.starts).zip(key_ranges(&labels.starts)) {
            // Cut the times off after this key's last event, and put every cursor on its first.
            let times = &self.times[..events.end];
            cursors
                .iter_mut()
                .for_each(|(_, start, end, _)| (*start, *end) = (events.start, events.start));

            // The key's labels ascend in time, so each search resumes where the last one stopped.
            for &t in &labels.times[key_labels] {
                // The time at which the previous window's frame ends, and the position found for
                // it.
                let mut previous_end = None;
                for (window, start, end, spans) in &mut cursors {
                    let frame = window.frame(t);
                    *start = first_from(times, *start, frame.start);
                    *end = match previous_end {
                        Some((limit, position)) if limit == frame.end => position,
                        _ => first_from(times, *end, frame.end),
                    };
                    previous_end = Some((frame.end, *end));
                    spans.push(Span {
                        start: *start as u32,
                        end: *end as u32,
                    });
                }
            }
        }
        cursors.into_iter().map(|(.., spans)| spans).collect()
    }
}

/// The positions of each key's rows, from their start offsets.
fn key_ranges(starts: &[u32]) -> impl Iterator<Item = Range<usize>> {
    starts
        .windows(2)
        .map(|bounds| bounds[0] as usize..bounds[1] as usize)
}

/// The first position from `at` on whose time is not before `limit`. `times` must ascend from `at`.
/// The answer is usually near, and is then found without a branch to mispredict.
#[inline]
fn first_from(times: &[Micros], mut at: usize, limit: Micros) -> usize {
    let Some(last) = times.len().checked_sub(1) else {
        return 0;
    };

    // A position past the end counts as not before the limit.
    let precedes = |position: usize| (position <= last) & (times[position.min(last)] < limit);

    // If the answer is 32 or more away, double the stride until it overshoots, and then search the
    // last stride.
    if precedes(at + 31) {
        let mut stride = 32;
        while precedes(at + stride) {
            at += stride;
            stride *= 2;
        }
        return at + times[at..times.len().min(at + stride)].partition_point(|&time| time < limit);
    }

    // The answer is among the next 32 positions: a binary search of five fixed steps finds it.
    for step in [16, 8, 4, 2, 1] {
        at = select_unpredictable(precedes(at + step - 1), at + step, at);
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_the_limit_whether_it_is_near_far_or_past_the_end() {
        let times: Vec<Micros> = (0..200).collect();
        for limit in [3, 34, 35, 150, 200] {
            assert_eq!(first_from(&times, 3, limit), limit as usize);
        }
        assert_eq!(first_from(&times, 3, 0), 3);
        assert_eq!(first_from(&times, 3, 999), 200);
    }
}
