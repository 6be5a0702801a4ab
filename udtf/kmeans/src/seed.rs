//! Greedy k-means++: each new centre is the best of a few points drawn by squared distance.

use std::slice::ChunksExact;

use crate::Error;
use crate::options::Stop;
use crate::points::Points;
use crate::random::Random;
use crate::real::Real;
use crate::simd::Centres;

/// The most candidates for one centre. Measuring eight costs no more than measuring one.
pub const TRIALS: usize = 8;

/// Chooses `k` of the points as centres, row-major. Each but the first is the best of `trials`
/// candidates.
pub fn seed<T: Real>(
    points: &Points<T>,
    k: usize,
    trials: usize,
    random: &mut Random,
    stop: Stop,
) -> Result<Vec<f64>, Error> {
    let mut centres = Vec::with_capacity(k * points.dims);

    // `closest` has each point's squared distance to the nearest centre so far. `cumulative` has
    // the running sum of the points' chances, which for the first centre are just their weights.
    let mut closest = vec![T::INFINITY; points.len()];
    let mut cumulative = Vec::with_capacity(points.len());
    accumulate(&mut cumulative, points.weights.iter().copied());
    let mut candidates = Vec::new();
    let mut distances = Vec::new();

    for step in 0..k {
        if stop() {
            return Err(Error::Stopped);
        }

        // Draw the candidates, each by a binary search for a random share of the running sum.
        let trials = if step == 0 { 1 } else { trials };
        candidates.clear();
        for _ in 0..trials {
            let target = random.unit() * cumulative[points.len() - 1];
            let drawn = cumulative
                .partition_point(|&sum| sum <= target)
                .min(points.len() - 1);
            candidates.extend(points.centre(drawn));
        }

        // Measure every point against them. They are padded with candidates at infinity, so that
        // the loop over them has a fixed width and vectorizes.
        let is_narrow = trials <= TRIALS / 2;
        candidates.resize(
            if is_narrow { TRIALS / 2 } else { TRIALS } * points.dims,
            f64::INFINITY,
        );
        let laid_out = Centres::<T>::new(&candidates, points.dims);
        laid_out.distances(points, 0..points.len(), &mut distances);
        let rows = || distances.chunks_exact(laid_out.width());

        // The candidate that leaves the least error becomes a centre.
        let winner = match trials {
            1 => 0,
            _ if is_narrow => best::<T, { TRIALS / 2 }>(rows(), &closest, &points.weights, trials),
            _ => best::<T, TRIALS>(rows(), &closest, &points.weights, trials),
        };
        centres.extend_from_slice(&candidates[winner * points.dims..][..points.dims]);
        if step + 1 == k {
            break;
        }

        // A point's chance in the next draw is its weight times its squared distance to the nearest
        // centre, the new one included.
        let shares =
            closest
                .iter_mut()
                .zip(rows())
                .zip(&points.weights)
                .map(|((closest, row), weight)| {
                    *closest = lesser(row[winner], *closest);
                    weight * closest.to_f64()
                });
        accumulate(&mut cumulative, shares);
    }
    Ok(centres)
}

/// The candidate that would leave the least error. `rows` has each point's squared distances to the
/// candidates, of which only the first `trials` are real.
fn best<T: Real, const WIDTH: usize>(
    rows: ChunksExact<T>,
    closest: &[T],
    weights: &[f64],
    trials: usize,
) -> usize {
    let mut errors = [0.0; WIDTH];
    for ((row, &closest), weight) in rows.zip(closest).zip(weights) {
        for (error, &distance) in errors.iter_mut().zip(&row[..WIDTH]) {
            *error += weight * lesser(distance, closest).to_f64();
        }
    }
    (0..trials)
        .min_by(|&a, &b| errors[a].total_cmp(&errors[b]))
        .unwrap_or(0)
}

#[inline(always)]
fn lesser<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

/// Replaces the contents of `cumulative` with the running sum of `shares`.
fn accumulate(cumulative: &mut Vec<f64>, shares: impl Iterator<Item = f64>) {
    let mut total = 0.0;
    cumulative.clear();
    cumulative.extend(shares.map(|share| {
        total += share;
        total
    }));
}
