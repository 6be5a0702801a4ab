//! Weighted samples whose error tracks that of all points (a coreset).
//!
//! A uniform draw would miss a handful of far rows, though they may carry most of the error. Here
//! a point's chance grows with its distance from a rough clustering and with the smallness of its
//! cluster, and its weight shrinks to match.

use crate::points::{CHUNK, Points, each_chunk};
use crate::random::Random;
use crate::seed::{TRIALS, seed};
use crate::simd::{Centres, Real};
use crate::{Error, Stop};

pub struct Sampler<'a, T> {
    points: &'a Points<T>,
    /// Each point's claim on the sample. They add up to at most 3.
    importance: Vec<f64>,
}

impl<'a, T: Real> Sampler<'a, T> {
    pub fn new(points: &'a Points<T>, k: usize, random: &mut Random, stop: Stop) -> Result<Self, Error> {
        // The points are in hash order, so the first ones are a uniform draw.
        let uniform = points.select((0..points.len().min(1024.max(16 * k))).map(|row| (row, points.weights[row])));
        let rough = Centres::new(&seed(&uniform, k, TRIALS, random, stop)?, points.dims);

        let mut labels = vec![0_u32; points.len()];
        let mut errors = vec![0.0; points.len()];
        each_chunk(labels.chunks_mut(CHUNK).zip(errors.chunks_mut(CHUNK)).enumerate(), |(chunk, (labels, errors))| {
            let first = chunk * CHUNK;
            rough.nearest(points, first..first + labels.len(), |row, nearest| {
                labels[row - first] = nearest.centre;
                errors[row - first] = points.weights[row] * nearest.best.to_f64();
            });
        });

        let mut cluster_weights = vec![0.0; k];
        labels.iter().zip(&points.weights).for_each(|(&label, weight)| cluster_weights[label as usize] += weight);
        let total_weight: f64 = cluster_weights.iter().sum();
        let per_weight: Vec<f64> =
            cluster_weights.iter().map(|weight| 1.0 / total_weight + 1.0 / (k as f64 * weight)).collect();
        let bulk = bulk_error(&errors, uniform.len());
        let mut importance = errors;
        for ((share, &label), weight) in importance.iter_mut().zip(&labels).zip(&points.weights) {
            *share = *share / bulk + weight * per_weight[label as usize];
        }
        Ok(Self { points, importance })
    }

    /// About `size` points, drawn at even steps along their summed chances.
    pub fn draw(&self, size: usize, random: &mut Random) -> Points<T> {
        let mut position = random.unit();
        self.points.select(self.importance.iter().enumerate().filter_map(|(row, importance)| {
            let chance = (importance * size as f64 / 3.0).min(1.0);
            position += chance;
            (position >= 1.0).then(|| {
                position -= 1.0;
                (row, self.points.weights[row] / chance)
            })
        }))
    }
}

/// The summed error without the few points that each hold over one `parts`-th of the rest. Those
/// are drawn for certain anyway, and would hide outliers of a smaller scale.
fn bulk_error(errors: &[f64], parts: usize) -> f64 {
    let (mut total, mut cap): (f64, f64) = (errors.iter().sum(), f64::INFINITY);
    while total / (parts as f64) < cap / 2.0 {
        cap = total / parts as f64;
        let (rest, above) =
            errors.iter().fold((0.0, 0), |(sum, n), &e| if e <= cap { (sum + e, n) } else { (sum, n + 1) });
        if above == 0 || above > parts || rest == 0.0 {
            break;
        }
        total = rest;
    }
    total.max(f64::MIN_POSITIVE)
}
