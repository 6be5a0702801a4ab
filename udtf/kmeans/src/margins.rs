//! Which points may have changed cluster.
//!
//! Each point keeps a margin: how much nearer its own centre is than any other. When the centres
//! move, the margin shrinks by at most the move of its own centre plus the largest move of another.
//! A point cannot have changed cluster until these losses use up its margin, and only then is it
//! measured again. This is Hamerly's pair of bounds folded into one number.
//!
//! Late in a run the centres barely move, and going through all margins would be most of the work.
//! So the points whose margins are within a horizon go on a watch list, and only they are checked.
//! Once a cluster's losses pass the horizon, all margins are updated and the list is rebuilt.

use crate::points::{CHUNK, Points, chunk_ranges, each_chunk};
use crate::real::Real;
use crate::simd::{Centres, Nearest};

/// The horizon is set so that a watch list lasts for this many moves of the current size.
const WATCH_MOVES: f64 = 4.0;

/// The margins of all points, and the watch list of the thin ones.
pub struct Margins<T> {
    /// Each point's margin, from which the `losses` of its cluster are yet to be subtracted.
    margins: Vec<T>,
    /// For each cluster, the most that its points' margins have shrunk since the list was built.
    losses: Vec<f64>,
    /// For each chunk, the offsets of the points whose margins were within `horizon` when the list
    /// was built.
    watched: Vec<Vec<u16>>,
    /// The greatest loss for which the list is still complete. A negative one forces a rebuild.
    horizon: f64,
}

/// The distance to the second nearest centre, less that to the nearest. Neither is squared.
#[inline(always)]
fn margin<T: Real>(nearest: Nearest<T>) -> T {
    let mut margin = nearest.second.sqrt();
    margin -= nearest.best.sqrt();
    margin
}

impl<T: Real> Margins<T> {
    /// Measures every point against every centre, and sets its label. Also returns the error.
    pub fn measure(points: &Points<T>, centres: &[f64], labels: &mut [u32]) -> (Self, f64) {
        let k = centres.len() / points.dims;
        let centres = Centres::new(centres, points.dims);
        let mut margins = vec![T::default(); points.len()];
        let chunks =
            chunk_ranges(points.len()).zip(labels.chunks_mut(CHUNK).zip(margins.chunks_mut(CHUNK)));
        let errors = each_chunk(chunks, |(rows, (labels, margins))| {
            let first = rows.start;
            let mut error = 0.0;
            centres.nearest(points, rows, |row, nearest| {
                labels[row - first] = nearest.centre;
                margins[row - first] = margin(nearest);
                error += points.weights[row] * nearest.best.to_f64();
            });
            error
        });
        let watched = vec![Vec::new(); errors.len()];
        (
            Self {
                margins,
                losses: vec![0.0; k],
                watched,
                horizon: -1.0,
            },
            errors.iter().sum(),
        )
    }

    /// Makes the next [`Self::reassign`] measure this point again, after the caller has changed its
    /// label.
    pub fn invalidate(&mut self, row: usize) {
        self.margins[row] = T::default();
        self.horizon = -1.0;
    }

    /// Measures and relabels the points whose margins the `shifts` of the centres have used up.
    /// Returns, for each chunk, the points that changed cluster, each with its old cluster.
    pub fn reassign(
        &mut self,
        points: &Points<T>,
        centres: &[f64],
        shifts: &[f64],
        labels: &mut [u32],
    ) -> Vec<Vec<(usize, u32)>> {
        // Each cluster loses its own centre's shift, plus the largest shift of any other centre.
        let (largest, second_largest) = shifts.iter().fold((0.0_f64, 0.0_f64), |(a, b), &shift| {
            (a.max(shift), b.max(a.min(shift)))
        });
        for (loss, &shift) in self.losses.iter_mut().zip(shifts) {
            let largest_other = if shift == largest {
                second_largest
            } else {
                largest
            };
            *loss += shift + largest_other;
        }
        let as_real = |losses: &[f64]| {
            losses
                .iter()
                .map(|&loss| T::from_f64(loss))
                .collect::<Vec<_>>()
        };

        // A loss past the horizon may have used up a margin that is not on the list. Then the
        // losses so far are `overdue`: they come off every margin below, and a new list starts.
        let overdue = self
            .losses
            .iter()
            .any(|&loss| loss > self.horizon)
            .then(|| as_real(&self.losses));
        if overdue.is_some() {
            self.losses.fill(0.0);
            self.horizon = WATCH_MOVES * (largest + second_largest);
        }
        let losses = as_real(&self.losses);
        let horizon = T::from_f64(self.horizon);
        let centres = Centres::new(centres, points.dims);
        let chunks = labels
            .chunks_mut(CHUNK)
            .zip(self.margins.chunks_mut(CHUNK))
            .zip(&mut self.watched);
        each_chunk(
            chunks.enumerate(),
            |(chunk, ((labels, margins), watched))| {
                // Local copies of what the closure captures, for the loops below.
                let (losses, horizon) = (&losses[..], horizon);

                // Subtract the overdue losses, and list the margins within the new horizon.
                if let Some(overdue) = overdue.as_deref() {
                    *watched =
                        offsets_where((0..CHUNK as u16).zip(margins.iter_mut().zip(&*labels)).map(
                            |(at, (margin, &label))| {
                                *margin -= overdue[label as usize];
                                (at, *margin <= horizon)
                            },
                        ));
                }

                // Of the listed points, measure those whose margins are used up.
                let is_doubtful = |at: usize| margins[at] <= losses[labels[at] as usize];
                let doubtful =
                    offsets_where(watched.iter().map(|&at| (at, is_doubtful(at.into()))));
                let first = chunk * CHUNK;
                let mut moves = Vec::new();
                centres.nearest(
                    points,
                    doubtful.iter().map(|&offset| first + usize::from(offset)),
                    |row, nearest| {
                        // The new margin has suffered none of the losses so far. Add them, to
                        // cancel their later subtraction.
                        margins[row - first] = margin(nearest);
                        margins[row - first] += losses[nearest.centre as usize];
                        let from = std::mem::replace(&mut labels[row - first], nearest.centre);
                        if from != nearest.centre {
                            moves.push((row, from));
                        }
                    },
                );
                moves
            },
        )
    }
}

/// The offsets that are paired with true. Every offset is written, and the count advances only past
/// those that pass, because a branch here would be mispredicted.
#[inline(always)]
fn offsets_where(offsets: impl ExactSizeIterator<Item = (u16, bool)>) -> Vec<u16> {
    let mut passed = vec![0; offsets.len()];
    let mut count = 0;
    for (offset, passes) in offsets {
        passed[count] = offset;
        count += usize::from(passes);
    }
    passed.truncate(count);
    passed
}
