//! A clustering of the first points, which passes over those points improve.
//!
//! A point of weight w at squared distance d from a cluster of weight W costs d W / (W + w) to join
//! it, and saves d W / (W - w) by leaving it (Hartigan's rule). In many dimensions that matters: the
//! centre of a few points is noisy and so far from every other point, and by distance alone a large
//! cluster would take them all.

use std::ops::Range;

use super::shortlist::{LENGTH, Ranking, Shortlist};
use crate::Error;
use crate::improve::squared_distance;
use crate::lloyd::{Fit, Totals, total_error};
use crate::options::Stop;
use crate::points::{Points, each_chunk};
use crate::real::Real;
use crate::simd::distances_to;

/// The label of a point that no pass has seen.
const NONE: u32 = u32::MAX;
/// The points of one parallel task.
const TASK: usize = 128;
/// How many coordinates the passes of one settling may read, within the least and the most passes.
/// Points that move in the same batch can swap back and forth for ever.
const SETTLING_BUDGET: usize = 40_000_000;
const SETTLING_PASSES: (usize, usize) = (2, 12);

/// The clusters that a pass lets a point move to.
#[derive(Clone, Copy, PartialEq)]
pub enum Candidates {
    /// All, by way of a new shortlist if its own has expired.
    All,
    Shortlist,
}

pub struct Clustering<'a, T> {
    pub points: &'a Points<T>,
    /// The mean of each cluster, row-major. An empty cluster keeps the centre that it had.
    pub centres: Vec<f64>,
    /// The same, in the precision of the points.
    rounded: Vec<T>,
    /// How far each centre has moved in all.
    travelled: Vec<f64>,
    /// The centres when the last pass over all of them began, and the drift of its [`Ranking`].
    ranked: (Vec<f64>, f64),
    /// Whether points go to the nearest centre, as in Lloyd's algorithm, and not by Hartigan's rule.
    is_finishing: bool,
    pub totals: Totals,
    pub labels: Vec<u32>,
    pub shortlists: Vec<Shortlist>,
    pub stop: Stop<'a>,
}

impl<'a, T: Real> Clustering<'a, T> {
    /// A clustering of no points.
    pub fn new(points: &'a Points<T>, centres: Vec<f64>, stop: Stop<'a>) -> Self {
        Self {
            points,
            totals: Totals::of(points, &[], centres.len() / points.dims),
            rounded: centres.iter().map(|&x| T::from_f64(x)).collect(),
            travelled: vec![0.0; centres.len() / points.dims],
            ranked: (centres.clone(), 0.0),
            is_finishing: false,
            centres,
            labels: Vec::new(),
            shortlists: Vec::new(),
            stop,
        }
    }

    pub fn k(&self) -> usize {
        self.totals.sizes.len()
    }

    /// Takes in more points. The next pass must be over all centres.
    pub fn extend_to(&mut self, len: usize) {
        self.labels.resize(len, NONE);
        self.shortlists.resize(len, Shortlist::default());
    }

    pub fn error(&self) -> f64 {
        total_error(self.points, &self.centres, &self.labels)
    }

    /// Sums the clusters afresh, after the caller has changed labels.
    pub fn recompute(&mut self) {
        self.totals = Totals::of(self.points, &self.labels, self.k());
        self.move_centres(0..self.k());
    }

    fn move_centres(&mut self, clusters: impl Iterator<Item = usize>) {
        let dims = self.points.dims;
        for cluster in clusters {
            let centre = &mut self.centres[cluster * dims..][..dims];
            self.travelled[cluster] += self.totals.move_centre(cluster, centre);
            for (rounded, &x) in self.rounded[cluster * dims..].iter_mut().zip(&*centre) {
                *rounded = T::from_f64(x);
            }
        }
    }

    /// Runs at most `passes` over the shortlists, until few points move.
    pub fn settle(&mut self, passes: usize) -> Result<(), Error> {
        let affordable = SETTLING_BUDGET / (self.labels.len() * self.points.dims);
        for _ in 0..passes.min(affordable.clamp(SETTLING_PASSES.0, SETTLING_PASSES.1)) {
            if self.pass(Candidates::Shortlist)? <= self.labels.len() / 200 {
                break;
            }
        }
        Ok(())
    }

    /// Runs at most `passes` more, until each point is in the cluster of its nearest centre.
    pub fn finish(mut self, passes: usize) -> Result<Fit, Error> {
        for shortlist in &mut self.shortlists {
            shortlist.due = 0.0;
            shortlist.expires = 0.0;
        }
        self.is_finishing = true;
        let mut candidates = Candidates::Shortlist;
        for _ in 0..passes {
            candidates = match (self.pass(candidates)?, candidates) {
                (0, Candidates::All) => break,
                (0, Candidates::Shortlist) => Candidates::All,
                _ => Candidates::Shortlist,
            };
        }
        self.recompute();
        Ok(Fit {
            error: self.error(),
            centres: self.centres,
            labels: self.labels,
        })
    }

    /// Moves each point to its best candidate, and returns how many moved. The centres follow after
    /// each batch of points, so one pass does the work of several of Lloyd's.
    pub fn pass(&mut self, candidates: Candidates) -> Result<usize, Error> {
        let len = self.labels.len();
        // A batch over all centres has to pay for laying them out.
        let least = if candidates == Candidates::All {
            2 * self.k()
        } else {
            0
        };
        let batch = (len / 32).max(least).max(2 * TASK);
        if candidates == Candidates::All {
            self.add_drift();
        }
        let mut moved = 0;
        for start in (0..len).step_by(batch) {
            let rows = start..len.min(start + batch);
            let mut changed = vec![false; self.k()];
            for (row, to) in self.choose_all(rows, candidates)? {
                match self.labels[row] {
                    NONE => self.totals.join(self.points, row, to as usize),
                    from if self.totals.sizes[from as usize] == 1 => continue,
                    from => {
                        self.totals
                            .transfer(self.points, row, from as usize, to as usize);
                        changed[from as usize] = true;
                    }
                }
                self.labels[row] = to;
                changed[to as usize] = true;
                moved += 1;
            }
            self.move_centres((0..changed.len()).filter(|&cluster| changed[cluster]));
        }
        Ok(moved)
    }

    /// Adds the farthest move of a centre since the last call to the drift.
    fn add_drift(&mut self) {
        let dims = self.points.dims;
        let (before, drift) = &mut self.ranked;
        let moves = before
            .chunks_exact(dims)
            .zip(self.centres.chunks_exact(dims));
        let farthest = moves
            .map(|(a, b)| squared_distance(a, b))
            .fold(0.0, f64::max)
            .sqrt();

        // A margin shrinks by two moves at most. In many dimensions, only a small part of a move is
        // toward any one point, and the last passes allow four times its typical share.
        let shares = if self.is_finishing { 4.0 } else { 1.0 };
        *drift += farthest * (shares / (dims as f64).sqrt()).min(2.0);
        before.copy_from_slice(&self.centres);
    }

    /// The points among `rows` that would do better in another cluster, each with that cluster.
    fn choose_all(
        &mut self,
        rows: Range<usize>,
        candidates: Candidates,
    ) -> Result<Vec<(usize, u32)>, Error> {
        let ranking = (candidates == Candidates::All).then(|| {
            let factors = self.totals.weights.iter().map(|&size| {
                T::from_f64(if self.is_finishing {
                    1.0
                } else {
                    joining(size, 1.0)
                })
            });
            Ranking::new(self.points, &self.rounded, factors.collect(), self.ranked.1)
        });
        let mut shortlists = std::mem::take(&mut self.shortlists);
        let tasks = rows
            .clone()
            .step_by(TASK)
            .zip(shortlists[rows].chunks_mut(TASK));
        let moves = each_chunk(
            tasks,
            #[inline(always)]
            |(first, shortlists)| {
                if (self.stop)() {
                    return Err(Error::Stopped);
                }
                let rows = first..first + shortlists.len();
                if let Some(ranking) = &ranking {
                    ranking.renew(rows.clone(), shortlists);
                }
                let mut moves = Vec::new();
                for (row, shortlist) in rows.zip(shortlists) {
                    let best = self.choose(row, shortlist);
                    if best != self.labels[row] {
                        moves.push((row, best));
                    }
                }
                Ok(moves)
            },
        );
        self.shortlists = shortlists;
        Ok(moves.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The best cluster for a point: its own, or one of `shortlist`, which gains its own.
    #[inline(always)]
    fn choose(&self, row: usize, shortlist: &mut Shortlist) -> u32 {
        let own = self.labels[row];
        let Shortlist { clusters, due, .. } = shortlist;
        if own != NONE && !clusters.contains(&own) {
            clusters[LENGTH - 1] = own;
            *due = 0.0;
        }
        let travelled: f64 = clusters
            .iter()
            .map(|&cluster| self.travelled[cluster as usize])
            .sum();
        if travelled < *due {
            return own;
        }

        let weight = self.points.weights[row];
        let distances = distances_to(self.points.row(row), &self.rounded, clusters);
        let mut best = (f64::INFINITY, clusters[0]);
        let mut second = f64::INFINITY;
        for (&cluster, distance) in clusters.iter().zip(distances) {
            let size = self.totals.weights[cluster as usize];
            let factor = if self.is_finishing {
                1.0
            } else if cluster == own {
                leaving(size, weight)
            } else {
                joining(size, weight)
            };
            // Staying seems a little cheaper, so that rounding alone moves no point.
            let cost = distance.to_f64() * factor * if cluster == own { 1.0 - 1e-6 } else { 1.0 };
            if cost < best.0 {
                second = best.0;
                best = (cost, cluster);
            } else if cluster != best.1 {
                second = second.min(cost);
            }
        }

        // The centres must move by the margin before another can be nearer. In many dimensions, a move
        // is mostly sideways to any one point, and the passes before the last count on that.
        let sideways = if self.is_finishing {
            1.0
        } else {
            (self.points.dims as f64).sqrt()
        };
        *due = if best.1 == own {
            travelled + (second.sqrt() - best.0.sqrt()) * sideways
        } else {
            0.0
        };
        best.1
    }
}

/// The share of its squared distance that a point costs in a cluster of weight `size`. The centre of
/// an empty cluster counts as one point.
#[inline(always)]
fn joining(size: f64, weight: f64) -> f64 {
    size.max(1.0) / (size.max(1.0) + weight)
}

/// The share of its squared distance that a point saves by leaving. The last one saves nothing.
#[inline(always)]
fn leaving(size: f64, weight: f64) -> f64 {
    if size > weight {
        size / (size - weight)
    } else {
        0.0
    }
}
