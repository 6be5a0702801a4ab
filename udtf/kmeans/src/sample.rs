//! Weighted samples whose error tracks that of all points (a coreset).
//!
//! A uniform draw would miss a handful of far rows, though they may carry most of the error. Here
//! a point's chance grows with its distance from a rough clustering and with the smallness of its
//! cluster, and its weight shrinks to match. The draw is stratified by cells of space, because the
//! luck of an independent one is enough to swap two clusterings that differ by a thousandth.

use crate::Error;
use crate::options::Stop;
use crate::points::{CHUNK, Points, each_chunk};
use crate::random::Random;
use crate::real::Real;
use crate::seed::{TRIALS, seed};
use crate::simd::Centres;

/// Each rough cluster is cut into at most 2^`CELL_BITS` cells.
const CELL_BITS: usize = 10;

/// Draws weighted samples of any size from some points.
pub struct Sampler<'a, T> {
    points: &'a Points<T>,
    /// Each point's importance, to which its chance of being drawn is proportional. It is the sum
    /// of three shares: of the error, of all weight, and of its rough cluster's weight divided by
    /// k. Each share adds up to about 1 over the points, far outliers aside.
    importance: Vec<f64>,
    /// Each point's cell. Cells with close numbers are close in space.
    cells: Vec<u32>,
    cell_count: usize,
}

impl<'a, T: Real> Sampler<'a, T> {
    /// Works out every point's importance and cell from a rough clustering into `k`.
    pub fn new(
        points: &'a Points<T>,
        k: usize,
        random: &mut Random,
        stop: Stop,
    ) -> Result<Self, Error> {
        // Seed rough centres on a uniform sample. The points are in hash order, so the first ones
        // are such a sample.
        let uniform = points
            .select((0..points.len().min(1024.max(16 * k))).map(|row| (row, points.weights[row])));
        let centres = seed(&uniform, k, TRIALS, random, stop)?;
        let rough = Centres::new(&centres, points.dims);

        // Find every point's rough cluster, and its error there.
        let mut labels = vec![0_u32; points.len()];
        let mut errors = vec![0.0; points.len()];
        each_chunk(
            labels
                .chunks_mut(CHUNK)
                .zip(errors.chunks_mut(CHUNK))
                .enumerate(),
            |(chunk, (labels, errors))| {
                let first = chunk * CHUNK;
                rough.nearest(points, first..first + labels.len(), |row, nearest| {
                    labels[row - first] = nearest.centre;
                    errors[row - first] = points.weights[row] * nearest.best.to_f64();
                });
            },
        );

        // Sum the weight and the error of each rough cluster. They give the importance of a unit of
        // weight in it, and its typical radius along one coordinate.
        let mut totals = vec![(0.0, 0.0); k];
        for ((&label, weight), error) in labels.iter().zip(&points.weights).zip(&errors) {
            totals[label as usize].0 += weight;
            totals[label as usize].1 += error;
        }
        let total_weight: f64 = totals.iter().map(|(weight, _)| weight).sum();
        let per_weight: Vec<f64> = totals
            .iter()
            .map(|(weight, _)| 1.0 / total_weight + 1.0 / (k as f64 * weight))
            .collect();
        let radii: Vec<f64> = totals
            .iter()
            .map(|(weight, error)| (error / weight / points.dims as f64).sqrt())
            .collect();
        let bulk = bulk_error(&errors, uniform.len());

        // In place, turn each point's error into its importance, and its label into its cell. The
        // label stays in the cell's high bits.
        let grid = CellGrid::new(points.dims, k);
        let mut importance = errors;
        let mut cells = labels;
        each_chunk(
            cells
                .chunks_mut(CHUNK)
                .zip(importance.chunks_mut(CHUNK))
                .enumerate(),
            |(chunk, (cells, shares))| {
                for ((row, cell), share) in (chunk * CHUNK..).zip(cells).zip(shares) {
                    let label = *cell as usize;
                    *share = *share / bulk + points.weights[row] * per_weight[label];
                    *cell = *cell << grid.bits
                        | grid.cell(
                            points.row(row),
                            &centres[label * points.dims..],
                            radii[label],
                        );
                }
            },
        );
        Ok(Self {
            points,
            importance,
            cells,
            cell_count: k << grid.bits,
        })
    }

    /// Draws about `size` points by systematic sampling.
    ///
    /// Picture the points' chances laid end to end on a line, cell after cell, beginning at
    /// `start`, which is between 0 and 1. A point is drawn if its stretch reaches a whole number.
    /// So every cell gets its due number of points, to within one.
    pub fn draw(&self, size: usize, mut start: f64) -> Points<T> {
        let chances = || {
            self.importance
                .iter()
                .map(|importance| (importance * size as f64 / 3.0).min(1.0))
                .zip(&self.cells)
        };

        // The points are not sorted by cell. So sum each cell's chances, and turn the sums into the
        // position at which each cell begins. Only its fraction matters.
        let mut positions = vec![0.0; self.cell_count];
        chances().for_each(|(chance, &cell)| positions[cell as usize] += chance);
        for position in &mut positions {
            start = (start + std::mem::replace(position, start)).fract();
        }

        // Each point advances its cell's position. A drawn point's weight is divided by its chance,
        // so that it also stands for the points that were passed over.
        self.points
            .select(chances().enumerate().filter_map(|(row, (chance, &cell))| {
                let position = &mut positions[cell as usize];
                *position += chance;
                (*position >= 1.0).then(|| {
                    *position -= 1.0;
                    (row, self.points.weights[row] / chance)
                })
            }))
    }
}

/// Cells around a centre, along the first few coordinates, numbered on a Z curve.
struct CellGrid {
    /// How many coordinates are used.
    dims: usize,
    /// How many bits a cell's number has.
    bits: usize,
    /// Each step along one coordinate, with its bits spread out to leave room for the others'.
    steps: Vec<u32>,
}

impl CellGrid {
    fn new(dims: usize, k: usize) -> Self {
        // Fewer cells for very many clusters, so that their number stays within a few million.
        let bits = CELL_BITS.min(22_usize.saturating_sub(k.ilog2() as usize));
        let bits_per_dim = bits / dims.min(bits).max(1);
        let dims = dims.min(bits);
        let steps = (0..1_u32 << bits_per_dim)
            .map(|step| {
                (0..bits_per_dim)
                    .map(|bit| (step >> bit & 1) << (bit * dims))
                    .sum()
            })
            .collect();
        Self {
            dims,
            bits: dims * bits_per_dim,
            steps,
        }
    }

    /// The cell of `point`, whose bits interleave those of its step along each coordinate.
    fn cell<T: Real>(&self, point: &[T], centre: &[f64], radius: f64) -> u32 {
        point[..self.dims]
            .iter()
            .zip(centre)
            .fold(0, |cell, (x, c)| {
                // Squash the offset, of any size, into (0, 1). The steps are finest within a radius
                // of the centre.
                let offset = x.to_f64() - c;
                let share = 0.5 + 0.5 * offset / (radius + offset.abs());
                cell << 1
                    | self.steps
                        [((share * self.steps.len() as f64) as usize).min(self.steps.len() - 1)]
            })
    }
}

/// The summed error, without the few points that each hold more than 1/`parts` of the rest. Those
/// are drawn for certain anyway, and would hide outliers of a smaller scale.
fn bulk_error(errors: &[f64], parts: usize) -> f64 {
    let mut total: f64 = errors.iter().sum();
    let mut cap = f64::INFINITY;

    // Leaving out the outliers lowers the cap, which may expose more. Repeat while the cap halves.
    while total / (parts as f64) < cap / 2.0 {
        cap = total / parts as f64;
        let (rest, above) =
            errors.iter().fold(
                (0.0, 0),
                |(sum, n), &e| if e <= cap { (sum + e, n) } else { (sum, n + 1) },
            );
        if above == 0 || above > parts || rest == 0.0 {
            break;
        }
        total = rest;
    }
    total.max(f64::MIN_POSITIVE)
}
