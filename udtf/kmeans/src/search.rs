//! The plan of the search: many tries on few points, then few tries on many.
//!
//! A try is one candidate clustering. Each stage refines the tries, ranks them by error, and passes
//! the best on.

use std::ops::RangeInclusive;

use rayon::prelude::*;

use crate::improve::{move_centres, move_points};
use crate::lloyd::{Fit, Limits, lloyd, total_error};
use crate::options::Stop;
use crate::points::Points;
use crate::random::Random;
use crate::real::Real;
use crate::sample::Sampler;
use crate::seed::{TRIALS, seed};
use crate::{Error, KMeansOptions, large};

/// The tolerance of Lloyd's algorithm while tries are being compared.
const ROUGH: f64 = 1e-4;
/// The tolerance for the last comparison on a sample.
const CLOSE: f64 = 1e-5;
/// The tolerance for the tries of which one is returned.
const FINAL: f64 = 1e-6;
/// A try whose error on the larger sample is more than this share above the best will not catch up
/// on all points.
const SAMPLE_NOISE: f64 = 1e-3;
/// If this many restarts all reach the same optimum, no extra ones are run.
const UNANIMOUS: usize = 10;

/// Labels the points with `k` clusters, `1 < k < points.len()`; or `None` if `T` is too coarse for
/// clusters this tight and this far apart.
pub fn search<T: Real>(
    points: &Points<T>,
    k: usize,
    options: &KMeansOptions,
    stop: Stop,
) -> Result<Option<Vec<u32>>, Error> {
    let search = StagedSearch { k, options, stop };
    let sample_size = 4096.max(64 * k);
    let best = if large::is_large(points, k) {
        large::search(points, k, options, stop)?
    } else if points.len() <= 2 * sample_size {
        search.on_all_points(points)?
    } else {
        search.on_samples(points, sample_size)?
    };

    // An error that is no larger than the rounding errors says nothing about the clustering.
    let resolved =
        T::RESOLUTION == 0.0 || best.error >= T::RESOLUTION * squared_norms(points, &best);
    Ok(resolved.then_some(best.labels))
}

/// The points' summed squared norms, which set the size of their rounding errors.
fn squared_norms<T: Real>(points: &Points<T>, fit: &Fit) -> f64 {
    total_error(points, &vec![0.0; fit.centres.len()], &fit.labels)
}

/// What all stages of one search share.
struct StagedSearch<'a> {
    k: usize,
    options: &'a KMeansOptions,
    stop: Stop<'a>,
}

impl StagedSearch<'_> {
    /// The search for a small input, in which every try sees every point.
    fn on_all_points<T: Real>(&self, points: &Points<T>) -> Result<Fit, Error> {
        // Run the restarts. Two or three centres have few ways to get stuck, and need fewer.
        let restarts = self.affordable(
            points,
            40,
            0..=(8 * self.k + 16).min(3 * self.k * self.k - 3),
        );
        let tries = self.restarts(points, restarts, (restarts / 4).clamp(2, 16))?;

        // Improve the best of them by moving centres, settling, and then moving single points.
        best_of(self.refine_each(tries, |fit, random| {
            let fit = move_centres(points, fit, 5.min(self.k - 1), random, self.limits(ROUGH))?;
            move_points(
                points,
                lloyd(points, fit.centres, self.limits(FINAL))?,
                self.limits(FINAL),
            )
        })?)
    }

    /// The search for a large input. The tries start on a sample of `size` points. Fewer go on to a
    /// larger sample, and fewer still to all points.
    fn on_samples<T: Real>(&self, points: &Points<T>, size: usize) -> Result<Fit, Error> {
        // Draw both samples. If the larger would be half of the points or more, all stand in for
        // it.
        let mut random = Random::new(self.options.seed, u64::MAX);
        let sampler = Sampler::new(points, self.k, &mut random, self.stop)?;
        let starts = [random.unit(), random.unit()];
        let (small, medium) = rayon::join(
            || sampler.draw(size, starts[0]),
            || (points.len() > 16 * size).then(|| sampler.draw(8 * size, starts[1])),
        );
        let medium = medium.as_ref().unwrap_or(points);
        drop(sampler);

        // Restart and move centres on the small sample, then rank the tries on the larger one.
        let tries = self.restarts(
            &small,
            self.affordable(&small, 30, 0..=30),
            self.affordable(medium, 80, 2..=8),
        )?;
        let mut tries = self.refine_each(tries, |fit, random| {
            let fit = move_centres(&small, fit, 3, random, self.limits(ROUGH))?;
            lloyd(medium, fit.centres, self.limits(ROUGH))
        })?;

        // Move the centres of the best few again, now on the larger sample.
        tries.truncate(self.affordable(points, 200, 2..=4));
        let mut tries = self.refine_each(tries, |fit, random| {
            let fit = move_centres(medium, fit, 3, random, self.limits(ROUGH))?;
            lloyd(medium, fit.centres, self.limits(CLOSE))
        })?;

        // Only the tries that are within the sample's noise of the best go on to all points.
        tries.truncate(self.affordable(points, 250, 1..=4));
        let least = tries.first().map_or(0.0, |best| best.error);
        tries.retain(|fit| fit.error <= least * (1.0 + SAMPLE_NOISE));

        // Tries this close are one optimum, at which their runs stopped a little apart.
        tries.dedup_by(|later, earlier| later.error <= earlier.error * (1.0 + ROUGH));
        best_of(self.refine_each(tries, |fit, _| {
            lloyd(points, fit.centres, self.limits(FINAL))
        })?)
    }

    /// How many tries on `points` the `budget` pays for, kept within `range`.
    ///
    /// A try is charged roughly the operations of one pass over the points, and the budget is in
    /// millions of them. It is never in time, which would make results depend on the machine's
    /// load.
    fn affordable<T: Real>(
        &self,
        points: &Points<T>,
        budget: usize,
        range: RangeInclusive<usize>,
    ) -> usize {
        let pass = points.len() * self.k.next_multiple_of(8) * (points.dims + 8);
        (budget * 1_000_000 / pass).clamp(*range.start(), *range.end())
    }

    /// Runs the restarts that the options ask for, and extra ones up to `count` in all. Returns the
    /// best `keep` distinct results.
    fn restarts<T: Real>(
        &self,
        points: &Points<T>,
        count: usize,
        keep: usize,
    ) -> Result<Vec<Fit>, Error> {
        let asked = self.options.restarts.unwrap_or(UNANIMOUS).max(1);
        let count = count.max(asked);
        let mut best = Vec::new();

        // Run them in waves of 64, so that memory does not grow with the number of restarts.
        let mut next = 0..asked.min(64);
        while !next.is_empty() {
            let wave = next.clone().into_par_iter().map(|restart| {
                let mut random = Random::new(self.options.seed, restart as u64);
                // Extra restarts are less greedy, which makes them differ more.
                let trials = if restart < 10 {
                    TRIALS
                } else {
                    1 + restart % 4
                };
                lloyd(
                    points,
                    seed(points, self.k, trials, &mut random, self.stop)?,
                    self.limits(ROUGH),
                )
            });
            best.extend(wave.collect::<Result<Vec<_>, _>>()?);
            best = ranked(best);

            // If all have reached the same optimum, extra restarts are not worth their time.
            if best.len() == 1 && next.end >= asked.max(UNANIMOUS) {
                break;
            }
            best.truncate(keep);
            next = next.end..count.min(next.end + 64);
        }
        Ok(best)
    }

    /// Runs `work` on each try in parallel, each with a random stream of its own, and ranks the
    /// results.
    fn refine_each(
        &self,
        tries: Vec<Fit>,
        work: impl Fn(Fit, &mut Random) -> Result<Fit, Error> + Sync,
    ) -> Result<Vec<Fit>, Error> {
        let done = tries
            .into_par_iter()
            .enumerate()
            .map(|(number, fit)| work(fit, &mut Random::new(!self.options.seed, number as u64)));
        done.collect::<Result<_, _>>().map(ranked)
    }

    fn limits(&self, tolerance: f64) -> Limits<'_> {
        Limits {
            iterations: self.options.max_iterations,
            tolerance,
            stop: self.stop,
        }
    }
}

fn best_of(ranked: Vec<Fit>) -> Result<Fit, Error> {
    ranked.into_iter().next().ok_or(Error::Shape)
}

/// Sorts fits by error, least first, and keeps one of any whose errors differ only by rounding.
fn ranked(mut fits: Vec<Fit>) -> Vec<Fit> {
    fits.sort_by(|a, b| a.error.total_cmp(&b.error));
    fits.dedup_by(|later, earlier| later.error <= earlier.error * (1.0 + 1e-9));
    fits
}
