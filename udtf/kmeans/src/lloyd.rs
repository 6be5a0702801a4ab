//! Lloyd's algorithm, skipping the points that cannot have changed cluster.

use crate::Error;
use crate::margins::Margins;
use crate::options::Stop;
use crate::points::{CHUNK, Points, chunk_ranges, each_chunk, unrolled};
use crate::real::Real;

/// A clustering of some points.
#[derive(Clone)]
pub struct Fit {
    /// The centres, row-major. Each is the mean of its cluster.
    pub centres: Vec<f64>,
    /// The cluster of each point.
    pub labels: Vec<u32>,
    /// The weighted sum of squared distances to the centres.
    pub error: f64,
}

/// The conditions that end a run of Lloyd's algorithm.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    /// The most iterations.
    pub iterations: usize,
    /// An iteration that lowers the error by less than this share of it is the last. It is a share
    /// of the error and not of the variance, which a few outliers inflate without bound.
    pub tolerance: f64,
    pub stop: Stop<'a>,
}

/// Refines `centres` until they settle, by turns moving each centre to the mean of its points and
/// each point to its nearest centre. No cluster of the result is empty.
pub fn lloyd<T: Real>(
    points: &Points<T>,
    mut centres: Vec<f64>,
    limits: Limits,
) -> Result<Fit, Error> {
    let k = centres.len() / points.dims;
    let mut labels = vec![0; points.len()];

    // Label every point. The error only falls from here, so `error` stays an upper bound without
    // being recomputed in each iteration.
    let (mut margins, mut error) = Margins::measure(points, &centres, &mut labels);
    let mut totals = Totals::of(points, &labels, k);

    for iteration in 1.. {
        if (limits.stop)() {
            return Err(Error::Stopped);
        }
        if totals.sizes.contains(&0) {
            fill_empty_clusters(points, &centres, &mut labels, &mut margins, totals.sizes);
            totals = Totals::of(points, &labels, k);
        }

        // Move the centres. A move of d to the mean of a weight w lowers the error by d² w.
        let shifts = totals.move_centres(&mut centres);
        let gain: f64 = shifts
            .iter()
            .zip(&totals.weights)
            .map(|(shift, weight)| shift * shift * weight)
            .sum();
        if iteration >= limits.iterations {
            break;
        }

        // If the gain is small against the bound, check it against the exact error before stopping.
        if gain <= limits.tolerance * error {
            error = total_error(points, &centres, &labels);
            if gain <= limits.tolerance * error {
                return Ok(Fit {
                    centres,
                    labels,
                    error,
                });
            }
        }

        // Move the points, and bring the totals up to date.
        let moves = margins.reassign(points, &centres, &shifts, &mut labels);
        match moves.iter().map(Vec::len).sum::<usize>() {
            0 => break,
            // Sum afresh if many points moved, and always in double precision. That is used for
            // data of very mixed scale, where subtracting a point from a sum would not restore it.
            count if T::RESOLUTION == 0.0 || count > points.len() / 8 => {
                totals = Totals::of(points, &labels, k)
            }
            _ => moves.iter().flatten().for_each(|&(row, from)| {
                totals.transfer(points, row, from as usize, labels[row] as usize)
            }),
        }
    }
    let error = total_error(points, &centres, &labels);
    Ok(Fit {
        centres,
        labels,
        error,
    })
}

/// The weighted sum of the squared distances from the points to their own centres.
pub fn total_error<T: Real>(points: &Points<T>, centres: &[f64], labels: &[u32]) -> f64 {
    let errors = each_chunk(
        chunk_ranges(labels.len()),
        #[inline(always)]
        |rows| {
            let mut error = 0.0;
            for row in rows {
                error += points.weights[row]
                    * points.distance(row, &centres[labels[row] as usize * points.dims..]);
            }
            error
        },
    );
    errors.iter().sum()
}

/// Gives each empty cluster the point of the greatest error among those that are not alone in their
/// cluster.
fn fill_empty_clusters<T: Real>(
    points: &Points<T>,
    centres: &[f64],
    labels: &mut [u32],
    margins: &mut Margins<T>,
    mut sizes: Vec<usize>,
) {
    let error = |row: usize| {
        points.weights[row] * points.distance(row, &centres[labels[row] as usize * points.dims..])
    };
    let mut worst: Vec<(f64, usize)> = (0..points.len()).map(|row| (error(row), row)).collect();
    worst.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut worst = worst.into_iter();
    for cluster in 0..sizes.len() {
        if sizes[cluster] == 0
            && let Some((_, row)) = worst.find(|&(_, row)| sizes[labels[row] as usize] > 1)
        {
            sizes[labels[row] as usize] -= 1;
            sizes[cluster] = 1;
            labels[row] = cluster as u32;
            margins.invalidate(row);
        }
    }
}

/// Each cluster's weighted sum, weight and number of points.
pub struct Totals {
    /// For each cluster, the weighted sum of each coordinate; row-major.
    sums: Vec<f64>,
    pub weights: Vec<f64>,
    pub sizes: Vec<usize>,
}

impl Totals {
    /// Sums the points of each of `k` clusters.
    pub fn of<T: Real>(points: &Points<T>, labels: &[u32], k: usize) -> Self {
        let empty = || Self {
            sums: vec![0.0; k * points.dims],
            weights: vec![0.0; k],
            sizes: vec![0; k],
        };

        // Sum pieces of the points in parallel. The pieces are longer for many clusters, so that
        // the partial totals stay smaller than the points.
        let piece = CHUNK.max(16 * k);
        let parts = each_chunk(
            labels.chunks(piece).enumerate(),
            #[inline(always)]
            |(number, labels)| {
                let mut part = empty();
                for (row, &label) in (number * piece..).zip(labels) {
                    part.add(points.row(row), points.weights[row], label as usize);
                    part.sizes[label as usize] += 1;
                }
                part
            },
        );

        // Add the partial totals up in order, so that the thread count cannot change the rounding.
        let merged = parts.into_iter().reduce(|mut all, part| {
            all.sums
                .iter_mut()
                .zip(part.sums)
                .for_each(|(a, b)| *a += b);
            all.weights
                .iter_mut()
                .zip(part.weights)
                .for_each(|(a, b)| *a += b);
            all.sizes
                .iter_mut()
                .zip(part.sizes)
                .for_each(|(a, b)| *a += b);
            all
        });
        merged.unwrap_or_else(empty)
    }

    /// Adds a point to a cluster's sum and weight, but not to its size. A negative weight removes
    /// it.
    #[inline(always)]
    fn add<T: Real>(&mut self, point: &[T], weight: f64, cluster: usize) {
        self.weights[cluster] += weight;
        unrolled(
            point.len(),
            #[inline(always)]
            |dims| {
                for (sum, x) in self.sums[cluster * dims..][..dims]
                    .iter_mut()
                    .zip(&point[..dims])
                {
                    *sum += weight * x.to_f64();
                }
            },
        );
    }

    /// Adds the point at `row` to a cluster.
    pub fn join<T: Real>(&mut self, points: &Points<T>, row: usize, cluster: usize) {
        self.add(points.row(row), points.weights[row], cluster);
        self.sizes[cluster] += 1;
    }

    /// Moves the point at `row` from one cluster to another.
    pub fn transfer<T: Real>(&mut self, points: &Points<T>, row: usize, from: usize, to: usize) {
        self.add(points.row(row), -points.weights[row], from);
        self.sizes[from] -= 1;
        self.join(points, row, to);
    }

    /// Sets `centre` to the mean of `cluster`, and returns how far it moved.
    pub fn move_centre(&self, cluster: usize, centre: &mut [f64]) -> f64 {
        if self.sizes[cluster] == 0 {
            return 0.0;
        }
        let mut shift = 0.0;
        let weight = self.weights[cluster];
        for (sum, x) in self.sums[cluster * centre.len()..].iter().zip(centre) {
            let mean = sum / weight;
            shift += (mean - *x) * (mean - *x);
            *x = mean;
        }
        shift.sqrt()
    }

    /// Sets every centre to the mean of its cluster, and returns how far each moved.
    pub fn move_centres(&self, centres: &mut [f64]) -> Vec<f64> {
        let dims = centres.len() / self.sizes.len();
        centres
            .chunks_exact_mut(dims)
            .enumerate()
            .map(|(cluster, centre)| self.move_centre(cluster, centre))
            .collect()
    }
}
