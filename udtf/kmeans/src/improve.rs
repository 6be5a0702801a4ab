//! Two ways out of the local optima where Lloyd's algorithm stops.

use crate::Error;
use crate::lloyd::{Fit, Limits, Totals, lloyd, total_error};
use crate::points::{Points, chunk_ranges, each_chunk};
use crate::random::Random;
use crate::real::Real;
use crate::simd::{Centres, distances_to};

/// A round of [`move_centres`] that gains less than this share of the error counts as a failure.
const WORTHWHILE: f64 = 1e-4;
/// The most steps of 2-means with which a cluster's split is tried.
const SPLIT_STEPS: usize = 3;

/// Moves centres from where they are least missed to where they help most.
///
/// A round splits `count` clusters, lets all centres settle, and removes the `count` least useful
/// (Fritzke's "breathing" k-means). Each failed round lowers `count`, and the search ends at zero.
pub fn move_centres<T: Real>(
    points: &Points<T>,
    mut best: Fit,
    count: usize,
    random: &mut Random,
    limits: Limits,
) -> Result<Fit, Error> {
    let k = best.centres.len() / points.dims;
    let mut count = count.min(k).min(points.len().saturating_sub(k));
    let mut current = best.clone();
    while count > 0 {
        // Breathe in, to k + count centres, and out, back to k. The centres settle after each.
        let grown = lloyd(points, split_best(points, &current, count, random), limits)?;
        current = lloyd(
            points,
            without_least_useful(points, &grown.centres, count),
            limits,
        )?;

        // The next round goes on from this result even if it is worse, but the best is kept.
        if current.error >= best.error * (1.0 - WORTHWHILE) {
            count -= 1;
        }
        if current.error < best.error {
            best = current.clone();
        }
    }
    Ok(best)
}

/// Returns the centres with `count` of them split in two: those whose clusters gain most from it.
fn split_best<T: Real>(
    points: &Points<T>,
    fit: &Fit,
    count: usize,
    random: &mut Random,
) -> Vec<f64> {
    let dims = points.dims;
    let splits = Splits::of(points, &fit.centres, &fit.labels, random);

    // Add noise, so that a round that failed is not simply repeated.
    let gains = splits.gains.iter().map(|gain| gain * (1.0 + random.unit()));
    let mut gains = Vec::from_iter(gains.enumerate());
    gains.sort_by(|a, b| b.1.total_cmp(&a.1));

    // The best `count` clusters contribute both their halves, and the others their centre.
    let centres = gains.iter().enumerate().flat_map(|(rank, &(cluster, _))| {
        if rank < count {
            &splits.halves[2 * cluster * dims..][..2 * dims]
        } else {
            &fit.centres[cluster * dims..][..dims]
        }
    });
    centres.copied().collect()
}

/// A split of each cluster, by a few steps of 2-means. The halves of cluster c are 2c and 2c + 1.
pub struct Splits {
    /// The centre of each half.
    halves: Vec<f64>,
    /// The half of each point.
    pub sides: Vec<u32>,
    /// How much each cluster's error would fall. The error alone would be a poor guide, since in
    /// many dimensions it mostly reflects the cluster's size.
    pub gains: Vec<f64>,
}

impl Splits {
    /// Splits the clusters of the points that have `labels`.
    pub fn of<T: Real>(
        points: &Points<T>,
        centres: &[f64],
        labels: &[u32],
        random: &mut Random,
    ) -> Self {
        let dims = points.dims;
        let k = centres.len() / dims;

        // Draw one point of each cluster, with a chance in proportion to its error. This is reservoir
        // sampling: `drawn` has the cluster's error so far, and the point that is drawn so far.
        let rounded = Vec::from_iter(centres.iter().map(|&x| T::from_f64(x)));
        let errors = each_row(
            labels.len(),
            #[inline(always)]
            |row| {
                points.weights[row]
                    * distances_to(points.row(row), &rounded, &[labels[row]])[0].to_f64()
            },
        );
        let mut drawn = vec![(0.0, 0); k];
        for (row, (&label, error)) in labels.iter().zip(errors).enumerate() {
            let (total, point) = &mut drawn[label as usize];
            *total += error;
            if random.unit() * *total <= error {
                *point = row;
            }
        }

        // The two halves start a small step to either side of the centre, on the line to that point. In
        // many dimensions, a centre on the point itself would win that point alone.
        let step = |cluster: usize, size: f64| {
            let pairs = points
                .centre(drawn[cluster].1)
                .zip(&centres[cluster * dims..]);
            pairs.map(move |(x, c)| c + (x - c) * size)
        };
        let mut halves = Vec::from_iter(
            (0..k).flat_map(|cluster| step(cluster, -0.02).chain(step(cluster, 0.02))),
        );

        // Run 2-means inside all clusters at once. Each point chooses only between its own halves.
        let mut weights = Vec::new();
        let mut sides = Vec::new();
        for _ in 0..SPLIT_STEPS {
            let rounded = Vec::from_iter(halves.iter().map(|&x| T::from_f64(x)));
            let next = each_row(
                labels.len(),
                #[inline(always)]
                |row| {
                    let first = 2 * labels[row];
                    let [a, b] = distances_to(points.row(row), &rounded, &[first, first + 1]);
                    first + u32::from(b < a)
                },
            );
            if next == sides {
                break;
            }
            sides = next;
            let totals = Totals::of(points, &sides, 2 * k);
            totals.move_centres(&mut halves);
            weights = totals.weights;
        }

        // A split into weights w0 and w1 whose means are d apart gains d² w0 w1 / (w0 + w1).
        let gains = halves
            .chunks_exact(2 * dims)
            .zip(weights.chunks_exact(2))
            .map(|(pair, weights)| {
                let share =
                    weights[0] * weights[1] / (weights[0] + weights[1]).max(f64::MIN_POSITIVE);
                squared_distance(&pair[..dims], &pair[dims..]) * share
            });
        Self {
            gains: gains.collect(),
            halves,
            sides,
        }
    }
}

/// Runs `work` on each of `0..len` in parallel, and returns the results in order.
fn each_row<R: Send + Clone>(len: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let parts = each_chunk(
        chunk_ranges(len),
        #[inline(always)]
        |rows| {
            let mut results = Vec::with_capacity(rows.len());
            for row in rows {
                results.push(work(row));
            }
            results
        },
    );
    parts.concat()
}

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(x, y)| (x - y) * (x - y)).sum()
}

/// Returns the centres without the `count` least useful ones. A centre's utility is how much the
/// error would grow if its points went to their second nearest centre.
fn without_least_useful<T: Real>(points: &Points<T>, centres: &[f64], count: usize) -> Vec<f64> {
    let rows: Vec<&[f64]> = centres.chunks_exact(points.dims).collect();
    let laid_out = Centres::new(centres, points.dims);

    // Sum each centre's utility by chunk, then over the chunks, and sort the least useful first.
    let parts = each_chunk(chunk_ranges(points.len()), |chunk| {
        let mut utilities = vec![0.0; rows.len()];
        laid_out.nearest(points, chunk, |row, nearest| {
            utilities[nearest.centre as usize] +=
                points.weights[row] * (nearest.second.to_f64() - nearest.best.to_f64());
        });
        utilities
    });
    let mut by_utility: Vec<(f64, usize)> = (0..rows.len())
        .map(|c| (parts.iter().map(|utilities| utilities[c]).sum(), c))
        .collect();
    by_utility.sort_by(|a, b| a.0.total_cmp(&b.0));

    // Remove centres in that order. Two close centres each look useless beside the other, so the
    // nearest neighbour of a removed centre is protected.
    let mut removed = Vec::new();
    let mut protected = Vec::new();
    for (_, centre) in by_utility {
        if removed.len() == count {
            break;
        }
        if protected.contains(&centre) {
            continue;
        }
        removed.push(centre);
        let distance = |other: usize| squared_distance(rows[centre], rows[other]);
        let others = (0..rows.len()).filter(|other| !removed.contains(other));
        protected.extend(
            others
                .map(|other| (distance(other), other))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map(|(_, other)| other),
        );
    }
    (0..rows.len())
        .filter(|centre| !removed.contains(centre))
        .flat_map(|centre| rows[centre])
        .copied()
        .collect()
}

/// Moves single points to another cluster wherever that lowers the error once both centres have
/// followed (Hartigan's rule). Lloyd's algorithm ignores a point's pull on its own centre, which
/// matters in small clusters.
///
/// For a point of weight w at squared distance d from a cluster of weight W, leaving the cluster
/// saves w d W / (W - w), and joining it costs w d W / (W + w). The point moves if the cost is less
/// than the saving.
pub fn move_points<T: Real>(points: &Points<T>, fit: Fit, limits: Limits) -> Result<Fit, Error> {
    let Fit {
        mut centres,
        mut labels,
        ..
    } = fit;
    let dims = points.dims;
    let k = centres.len() / points.dims;
    let mut totals = Totals::of(points, &labels, k);
    let mut distances = Vec::new();
    for _ in 0..limits.iterations {
        if (limits.stop)() {
            return Err(Error::Stopped);
        }

        // One pass over all points, which are measured against every centre 256 at a time.
        let mut moved = false;
        let laid_out = Centres::new(&centres, dims);
        for start in (0..points.len()).step_by(256) {
            laid_out.distances(points, start..points.len().min(start + 256), &mut distances);
            for (row, distances) in (start..).zip(distances.chunks_exact(laid_out.width())) {
                let from = labels[row] as usize;
                let weight = points.weights[row];
                // A cluster's last point stays.
                if totals.sizes[from] == 1 {
                    continue;
                }

                // The saving is understated a little, so that rounding alone moves no point.
                let leaving = totals.weights[from] / (totals.weights[from] - weight) * (1.0 - 1e-9);
                let saving = distances[from].to_f64() * leaving;

                // Find a cluster that costs less to join, with the division multiplied out.
                // `distances` are to the centres as they were when the pass began, so they only
                // make a shortlist, which the current centres must confirm.
                let target = (0..k).find(|&to| {
                    let size = totals.weights[to];
                    distances[to].to_f64() * size < saving * (size + weight)
                        && to != from
                        && points.distance(row, &centres[to * dims..]) * size
                            < points.distance(row, &centres[from * dims..])
                                * leaving
                                * (size + weight)
                });
                if let Some(to) = target {
                    totals.transfer(points, row, from, to);
                    totals.move_centre(from, &mut centres[from * dims..][..dims]);
                    totals.move_centre(to, &mut centres[to * dims..][..dims]);
                    labels[row] = to as u32;
                    moved = true;
                }
            }
        }
        if !moved {
            break;
        }

        // Sum afresh, to shed the rounding errors of the transfers.
        totals = Totals::of(points, &labels, k);
        totals.move_centres(&mut centres);
    }
    let error = total_error(points, &centres, &labels);
    Ok(Fit {
        centres,
        labels,
        error,
    })
}
