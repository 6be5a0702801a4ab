//! The search for many clusters in many dimensions, where one pass over all points and centres is costly.
//!
//! Restarts do not pay there: with hundreds of centres, every try has some in the wrong place. So one
//! try is repaired instead, and most passes compare a point with only a few centres.
//!
//! 1. `clustering` moves points by Hartigan's rule, a batch at a time, and keeps a `shortlist`
//!    of near centres for each. `coarse` distances make those quickly.
//! 2. `repair` merges the clusters that hardly differ, and splits those that hold two groups.
//!
//! Both run on a sample first, and then on all points.

mod clustering;
mod coarse;
mod repair;
mod shortlist;

use rayon::prelude::*;

use self::clustering::{Candidates, Clustering};
use self::repair::repair;
use crate::lloyd::Fit;
use crate::options::Stop;
use crate::points::Points;
use crate::random::Random;
use crate::real::Real;
use crate::seed::{TRIALS, seed};
use crate::{Error, KMeansOptions};

/// In fewer dimensions, bounds make Lloyd's algorithm cheap, and moving centres gains more than repairs.
const MIN_DIMS: usize = 32;
/// The points of the sample, for each cluster.
const SAMPLE_PER_CLUSTER: usize = 64;
/// The operations that the restarts of a call that asks for none may take for one pass each.
const RESTART_BUDGET: usize = 200_000_000;
/// A round of repairs whose splits gain less than this share of the error is the last.
const WORTHWHILE: f64 = 1e-3;
/// The most rounds of repairs in a row.
const MAX_REPAIRS: usize = 8;
/// The passes that measure the sample against all centres.
const SAMPLE_PASSES: usize = 3;
/// The most passes by Hartigan's rule that offer all centres to all points.
const MAX_FULL_PASSES: usize = 8;

/// Whether this search suits `points` better than many restarts do.
pub fn is_large<T: Real>(points: &Points<T>, k: usize) -> bool {
    let sample = points.len().min(SAMPLE_PER_CLUSTER * k);
    points.dims >= MIN_DIMS
        && k >= 16
        && points.len() >= 4 * k
        && sample * k * (points.dims + 8) > 20_000_000
}

/// Clusters `points` into `k`.
pub fn search<T: Real>(
    points: &Points<T>,
    k: usize,
    options: &KMeansOptions,
    stop: Stop,
) -> Result<Fit, Error> {
    // The points are in hash order, so the first ones are a uniform sample.
    let sample = points.len().min(SAMPLE_PER_CLUSTER * k);
    let affordable = (RESTART_BUDGET / (sample * k * (points.dims + 8))).clamp(1, 2);
    let search = Search {
        points,
        k,
        passes: options.max_iterations,
        stop,
    };
    let tries = (0..affordable.max(options.restarts.unwrap_or(1)))
        .into_par_iter()
        .map(|restart| {
            let clustering =
                search.on_sample(sample, &mut Random::new(options.seed, restart as u64))?;
            Ok((clustering.error(), clustering))
        });
    let best = tries.try_reduce_with(|a, b| Ok(if b.0 < a.0 { b } else { a }));
    let (_, best) = best.ok_or(Error::Shape)??;
    search.on_all_points(best, &mut Random::new(options.seed, u64::MAX))
}

struct Search<'a, T> {
    points: &'a Points<T>,
    k: usize,
    /// The most passes of one settling.
    passes: usize,
    stop: Stop<'a>,
}

impl<'a, T: Real> Search<'a, T> {
    fn on_sample(&self, size: usize, random: &mut Random) -> Result<Clustering<'a, T>, Error> {
        // Careful seeds matter in fewer dimensions, where they are also cheap.
        let seeding = (self.k * (512 / self.points.dims).max(2)).min(size);
        let first = (0..seeding).map(|row| (row, self.points.weights[row]));
        let centres = seed(
            &self.points.select(first),
            self.k,
            TRIALS,
            random,
            self.stop,
        )?;

        // The first shortlists are made while the centres are still far from their places.
        let mut clustering = Clustering::new(self.points, centres, self.stop);
        clustering.extend_to(size);
        for _ in 0..SAMPLE_PASSES {
            clustering.pass(Candidates::All)?;
            self.improve(&mut clustering, random)?;
        }
        Ok(clustering)
    }

    fn on_all_points(
        &self,
        mut clustering: Clustering<T>,
        random: &mut Random,
    ) -> Result<Fit, Error> {
        clustering.extend_to(self.points.len());
        clustering.pass(Candidates::All)?;
        self.improve(&mut clustering, random)?;

        // A pass that moves few points shows that the shortlists had the centres that matter.
        for _ in 1..MAX_FULL_PASSES {
            let moved = clustering.pass(Candidates::All)?;
            clustering.settle(self.passes)?;
            if moved < self.points.len() / 200 {
                break;
            }
        }
        clustering.finish(self.passes)
    }

    /// Settles and repairs by turns, until repairs no longer pay.
    fn improve(&self, clustering: &mut Clustering<T>, random: &mut Random) -> Result<(), Error> {
        clustering.settle(self.passes)?;
        let error = clustering.error();
        for _ in 0..MAX_REPAIRS {
            let gain = repair(clustering, random)?;
            if gain < WORTHWHILE * error {
                break;
            }
            clustering.settle(self.passes)?;
        }
        Ok(())
    }
}
