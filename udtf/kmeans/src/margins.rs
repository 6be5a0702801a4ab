//! Which points may have changed cluster.
//!
//! Each point keeps a margin: how much nearer its centre is than any other. Moving the centres
//! eats into it, and only a point with none left is measured again. This is Hamerly's pair of
//! bounds folded into one number.
//!
//! Late in a run the centres barely move, and going through all margins would be most of the work.
//! So the thin ones are put on watch, and the others are left alone until the moves add up.

use crate::points::{CHUNK, Points, chunk_ranges, each_chunk};
use crate::real::Real;
use crate::simd::{Centres, Nearest};

/// A watch lasts for this many moves of the size that began it.
const WATCH_MOVES: f64 = 4.0;

pub struct Margins<T> {
    /// Each point's, before the `losses` of its cluster.
    margins: Vec<T>,
    /// For each cluster, what the moves since the watch began may have taken off.
    losses: Vec<f64>,
    /// For each chunk, the points whose margins were within `horizon` then.
    watched: Vec<Vec<u16>>,
    horizon: f64,
}

#[inline(always)]
fn margin<T: Real>(nearest: Nearest<T>) -> T {
    let mut margin = nearest.second.sqrt();
    margin -= nearest.best.sqrt();
    margin
}

impl<T: Real> Margins<T> {
    /// Labels every point. Also returns the error.
    pub fn measure(points: &Points<T>, centres: &[f64], labels: &mut [u32]) -> (Self, f64) {
        let (k, centres) = (
            centres.len() / points.dims,
            Centres::new(centres, points.dims),
        );
        let mut margins = vec![T::default(); points.len()];
        let chunks =
            chunk_ranges(points.len()).zip(labels.chunks_mut(CHUNK).zip(margins.chunks_mut(CHUNK)));
        let errors = each_chunk(chunks, |(rows, (labels, margins))| {
            let (first, mut error) = (rows.start, 0.0);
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

    /// Has a point measured again, whose label has been changed from outside.
    pub fn doubt(&mut self, row: usize) {
        self.margins[row] = T::default();
        self.horizon = -1.0;
    }

    /// Measures the points whose margins the `shifts` of the centres have used up. Returns those
    /// that moved, with their old clusters.
    pub fn reassign(
        &mut self,
        points: &Points<T>,
        centres: &[f64],
        shifts: &[f64],
        labels: &mut [u32],
    ) -> Vec<Vec<(usize, u32)>> {
        let (largest, next) = shifts.iter().fold((0.0_f64, 0.0_f64), |(a, b), &shift| {
            (a.max(shift), b.max(a.min(shift)))
        });
        for (loss, &own) in self.losses.iter_mut().zip(shifts) {
            *loss += own + if own == largest { next } else { largest };
        }
        let as_real = |losses: &[f64]| {
            losses
                .iter()
                .map(|&loss| T::from_f64(loss))
                .collect::<Vec<_>>()
        };
        let due = self
            .losses
            .iter()
            .any(|&loss| loss > self.horizon)
            .then(|| as_real(&self.losses));
        if due.is_some() {
            self.losses.fill(0.0);
            self.horizon = WATCH_MOVES * (largest + next);
        }
        let (losses, horizon) = (as_real(&self.losses), T::from_f64(self.horizon));
        let centres = Centres::new(centres, points.dims);
        let chunks = labels
            .chunks_mut(CHUNK)
            .zip(self.margins.chunks_mut(CHUNK))
            .zip(&mut self.watched);
        each_chunk(
            chunks.enumerate(),
            |(chunk, ((labels, margins), watched))| {
                let (losses, horizon) = (&losses[..], horizon);
                if let Some(due) = due.as_deref() {
                    *watched = those((0..CHUNK as u16).zip(margins.iter_mut().zip(&*labels)).map(
                        |(at, (margin, &label))| {
                            *margin -= due[label as usize];
                            (at, *margin <= horizon)
                        },
                    ));
                }
                let is_doubtful = |at: usize| margins[at] <= losses[labels[at] as usize];
                let doubtful = those(watched.iter().map(|&at| (at, is_doubtful(at.into()))));
                let (first, mut moves) = (chunk * CHUNK, Vec::new());
                centres.nearest(
                    points,
                    doubtful.iter().map(|&offset| first + usize::from(offset)),
                    |row, nearest| {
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

/// The offsets that come with true. Written without a branch, which would be mispredicted.
#[inline(always)]
fn those(offsets: impl ExactSizeIterator<Item = (u16, bool)>) -> Vec<u16> {
    let (mut passed, mut count) = (vec![0; offsets.len()], 0);
    for (offset, passes) in offsets {
        passed[count] = offset;
        count += usize::from(passes);
    }
    passed.truncate(count);
    passed
}
