//! Where the effort goes: many tries on few points, few tries on many.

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
use crate::{Error, Options};

/// Tolerances while comparing tries, and for the one that is returned.
const ROUGH: f64 = 1e-4;
const CLOSE: f64 = 1e-5;
const FINAL: f64 = 1e-6;
/// A try that is further behind on the larger sample will not catch up on all points.
const SAMPLE_NOISE: f64 = 1e-3;
/// How many restarts must agree for the search to be called easy.
const UNANIMOUS: usize = 10;

/// Labels the points with `k` clusters, `1 < k < points.len()`; or `None` if `T` is too coarse for
/// clusters this tight and this far apart.
pub fn search<T: Real>(
    points: &Points<T>,
    k: usize,
    options: &Options,
    stop: Stop,
) -> Result<Option<Vec<u32>>, Error> {
    let search = Search { k, options, stop };
    let small = 4096.max(64 * k);
    let best = if points.len() <= 2 * small {
        search.whole(points)?
    } else {
        search.sampled(points, small)?
    };
    let resolved =
        T::RESOLUTION == 0.0 || best.error >= T::RESOLUTION * squared_norms(points, &best);
    Ok(resolved.then_some(best.labels))
}

/// The points' summed squared norms, which set the size of their rounding errors.
fn squared_norms<T: Real>(points: &Points<T>, fit: &Fit) -> f64 {
    total_error(points, &vec![0.0; fit.centres.len()], &fit.labels)
}

struct Search<'a> {
    k: usize,
    options: &'a Options,
    stop: Stop<'a>,
}

impl Search<'_> {
    /// Every try sees every point.
    fn whole<T: Real>(&self, points: &Points<T>) -> Result<Fit, Error> {
        // Two or three centres have few ways to get stuck.
        let restarts = self.affordable(
            points,
            40,
            0..=(8 * self.k + 16).min(3 * self.k * self.k - 3),
        );
        let tries = self.restarts(points, restarts, (restarts / 4).clamp(2, 16))?;
        first(self.each(tries, |fit, random| {
            let fit = move_centres(points, fit, 5.min(self.k - 1), random, self.limits(ROUGH))?;
            move_points(
                points,
                lloyd(points, fit.centres, self.limits(FINAL))?,
                self.limits(FINAL),
            )
        })?)
    }

    /// The tries start on a sample of `size` points. Fewer go on to a larger one, and fewer still
    /// to all points.
    fn sampled<T: Real>(&self, points: &Points<T>, size: usize) -> Result<Fit, Error> {
        let mut random = Random::new(self.options.seed, u64::MAX);
        let sampler = Sampler::new(points, self.k, &mut random, self.stop)?;
        let starts = [random.unit(), random.unit()];
        let (small, medium) = rayon::join(
            || sampler.draw(size, starts[0]),
            || (points.len() > 16 * size).then(|| sampler.draw(8 * size, starts[1])),
        );
        let medium = medium.as_ref().unwrap_or(points);
        drop(sampler);

        let tries = self.restarts(
            &small,
            self.affordable(&small, 30, 0..=30),
            self.affordable(medium, 80, 2..=8),
        )?;
        let mut tries = self.each(tries, |fit, random| {
            let fit = move_centres(&small, fit, 3, random, self.limits(ROUGH))?;
            lloyd(medium, fit.centres, self.limits(ROUGH))
        })?;
        tries.truncate(self.affordable(points, 200, 2..=4));
        let mut tries = self.each(tries, |fit, random| {
            let fit = move_centres(medium, fit, 3, random, self.limits(ROUGH))?;
            lloyd(medium, fit.centres, self.limits(CLOSE))
        })?;
        tries.truncate(self.affordable(points, 250, 1..=4));
        let least = tries.first().map_or(0.0, |best| best.error);
        tries.retain(|fit| fit.error <= least * (1.0 + SAMPLE_NOISE));
        // These are one optimum, at which their runs stopped a little apart.
        tries.dedup_by(|later, earlier| later.error <= earlier.error * (1.0 + ROUGH));
        first(self.each(tries, |fit, _| {
            lloyd(points, fit.centres, self.limits(FINAL))
        })?)
    }

    /// How many tries on `points` a budget pays for. It is in millions of roughly the operations
    /// of one pass, and never in time, which would make results depend on the machine's load.
    fn affordable<T: Real>(
        &self,
        points: &Points<T>,
        budget: usize,
        range: RangeInclusive<usize>,
    ) -> usize {
        let pass = points.len() * self.k.next_multiple_of(8) * (points.dims + 8);
        (budget * 1_000_000 / pass).clamp(*range.start(), *range.end())
    }

    /// The best `keep` different results of the restarts asked for, and of extra ones up to
    /// `count`.
    fn restarts<T: Real>(
        &self,
        points: &Points<T>,
        count: usize,
        keep: usize,
    ) -> Result<Vec<Fit>, Error> {
        let asked = self.options.restarts.max(1);
        let count = count.max(asked);
        let mut best = Vec::new();
        // In waves, so that memory does not grow with the number of restarts.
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
            // Where all have come to the same place, extra restarts are not worth their time.
            if best.len() == 1 && next.end >= asked.max(UNANIMOUS) {
                break;
            }
            best.truncate(keep);
            next = next.end..count.min(next.end + 64);
        }
        Ok(best)
    }

    /// Works on each try in parallel, and ranks the results.
    fn each(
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

fn first(ranked: Vec<Fit>) -> Result<Fit, Error> {
    ranked.into_iter().next().ok_or(Error::Shape)
}

/// Best first, without repeats.
fn ranked(mut fits: Vec<Fit>) -> Vec<Fit> {
    fits.sort_by(|a, b| a.error.total_cmp(&b.error));
    fits.dedup_by(|later, earlier| later.error <= earlier.error * (1.0 + 1e-9));
    fits
}
