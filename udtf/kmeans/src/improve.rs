//! Two ways out of the local optima where Lloyd's algorithm stops.

use crate::Error;
use crate::lloyd::{Fit, Limits, Totals, lloyd, total_error};
use crate::points::{Points, chunk_ranges, each_chunk};
use crate::random::Random;
use crate::real::Real;
use crate::simd::Centres;

/// A round of [`move_centres`] that gains less than this share of the error counts as a failure.
const WORTHWHILE: f64 = 1e-4;
const SPLIT_STEPS: usize = 3;

/// Moves centres from where they are least missed to where they help most.
///
/// A round splits `count` clusters, lets all centres settle, and removes the `count`
/// least useful (Fritzke's "breathing" k-means). Each failed round lowers `count`.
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
        let grown = lloyd(points, split_best(points, &current, count, random), limits)?;
        current = lloyd(
            points,
            without_least_useful(points, &grown.centres, count),
            limits,
        )?;
        if current.error >= best.error * (1.0 - WORTHWHILE) {
            count -= 1;
        }
        if current.error < best.error {
            best = current.clone();
        }
    }
    Ok(best)
}

/// The centres, with the `count` clusters that gain most from it cut in two.
///
/// Each cluster is tried with a few steps of 2-means. Its error alone would not tell: in many
/// dimensions that mostly reflects its size.
fn split_best<T: Real>(
    points: &Points<T>,
    fit: &Fit,
    count: usize,
    random: &mut Random,
) -> Vec<f64> {
    let (dims, k) = (points.dims, fit.centres.len() / points.dims);
    let centre = |cluster: usize| &fit.centres[cluster * dims..][..dims];
    // Each cluster's error so far, and one of its points drawn by its share of that.
    let mut drawn = vec![(0.0, 0); k];
    for (row, &label) in fit.labels.iter().enumerate() {
        let error = points.weights[row] * points.distance(row, centre(label as usize));
        let (total, point) = &mut drawn[label as usize];
        *total += error;
        if random.unit() * *total <= error {
            *point = row;
        }
    }
    // The halves start a small step to either side. In many dimensions, a centre on the point
    // itself would win that point alone.
    let step = |cluster: usize, size: f64| {
        points
            .centre(drawn[cluster].1)
            .zip(centre(cluster))
            .map(move |(x, c)| c + (x - c) * size)
    };
    let mut halves: Vec<f64> = (0..k)
        .flat_map(|cluster| step(cluster, -0.02).chain(step(cluster, 0.02)))
        .collect();
    let (mut weights, mut sides) = (Vec::new(), Vec::new());
    for _ in 0..SPLIT_STEPS {
        let side = |row: usize| {
            let first = 2 * fit.labels[row];
            let distance = |half: u32| points.distance(row, &halves[half as usize * dims..]);
            first + u32::from(distance(first + 1) < distance(first))
        };
        let next = each_chunk(chunk_ranges(points.len()), |rows| {
            rows.map(side).collect::<Vec<_>>()
        })
        .concat();
        if next == sides {
            break;
        }
        sides = next;
        let totals = Totals::of(points, &sides, 2 * k);
        totals.move_centres(&mut halves);
        weights = totals.weights;
    }

    let gains = halves
        .chunks_exact(2 * dims)
        .zip(weights.chunks_exact(2))
        .map(|(pair, weights)| {
            let gain = squared_distance(&pair[..dims], &pair[dims..]) * weights[0] * weights[1]
                / (weights[0] + weights[1]);
            // Blurred, so that a round that failed is not simply repeated.
            (gain * (1.0 + random.unit()), pair)
        });
    let mut gains: Vec<_> = gains.enumerate().collect();
    gains.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    gains
        .iter()
        .enumerate()
        .flat_map(|(rank, &(cluster, (_, pair)))| if rank < count { pair } else { centre(cluster) })
        .copied()
        .collect()
}

fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(x, y)| (x - y) * (x - y)).sum()
}

/// The centres less the `count` whose points lose least by going to their runner-up.
fn without_least_useful<T: Real>(points: &Points<T>, centres: &[f64], count: usize) -> Vec<f64> {
    let rows: Vec<&[f64]> = centres.chunks_exact(points.dims).collect();
    let laid_out = Centres::new(centres, points.dims);
    let parts = each_chunk(chunk_ranges(points.len()), |chunk| {
        let mut uses = vec![0.0; rows.len()];
        laid_out.nearest(points, chunk, |row, nearest| {
            uses[nearest.centre as usize] +=
                points.weights[row] * (nearest.second.to_f64() - nearest.best.to_f64());
        });
        uses
    });
    let mut by_use: Vec<(f64, usize)> = (0..rows.len())
        .map(|c| (parts.iter().map(|uses| uses[c]).sum(), c))
        .collect();
    by_use.sort_by(|a, b| a.0.total_cmp(&b.0));

    // Two close centres each look useless beside the other, so a removed one's neighbour stays.
    let (mut removed, mut kept) = (Vec::new(), Vec::new());
    for (_, centre) in by_use {
        if removed.len() == count {
            break;
        }
        if kept.contains(&centre) {
            continue;
        }
        removed.push(centre);
        let distance = |other: usize| squared_distance(rows[centre], rows[other]);
        let others = (0..rows.len()).filter(|other| !removed.contains(other));
        kept.extend(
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

/// Moves single points wherever that lowers the error once both centres have followed (Hartigan's
/// rule). Lloyd's algorithm ignores a point's pull on its own centre, which matters in small
/// clusters.
pub fn move_points<T: Real>(points: &Points<T>, fit: Fit, limits: Limits) -> Result<Fit, Error> {
    let Fit {
        mut centres,
        mut labels,
        ..
    } = fit;
    let (dims, k) = (points.dims, centres.len() / points.dims);
    let mut totals = Totals::of(points, &labels, k);
    let mut distances = Vec::new();
    for _ in 0..limits.iterations {
        if (limits.stop)() {
            return Err(Error::Stopped);
        }
        let mut moved = false;
        let laid_out = Centres::new(&centres, dims);
        for start in (0..points.len()).step_by(256) {
            laid_out.distances(points, start..points.len().min(start + 256), &mut distances);
            for (row, distances) in (start..).zip(distances.chunks_exact(laid_out.width())) {
                let (from, weight) = (labels[row] as usize, points.weights[row]);
                if totals.sizes[from] == 1 {
                    continue;
                }
                let leaving = totals.weights[from] / (totals.weights[from] - weight) * (1.0 - 1e-9);
                let saving = distances[from].to_f64() * leaving;
                // The distances are those of the pass's start; they only shortlist.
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
