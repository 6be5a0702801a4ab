//! A mixture of Gaussians with full covariances, fitted by expectation-maximization (EM).

use crate::Error;
use crate::options::Stop;
use crate::points::{CHUNK, Points, each_chunk};

/// The most steps of EM.
const MAX_STEPS: usize = 1000;
/// A step that gains less than this in mean log-likelihood is the last. The usual 1e-3 stops on
/// plateaus.
const TOLERANCE: f64 = 1e-4;
/// The share of a column's variance within clusters that is added to each component's, so that a
/// component on a line or a point keeps a density.
const RIDGE: f64 = 1e-6;
/// Points are taken this many at a time, column by column, so that the loops are vectorized.
const BLOCK: usize = 64;
/// The most numbers that the sums of all parallel tasks take, unless there are only two tasks.
const MAX_SUMS: usize = 1 << 22;

/// One number for each point of a block.
type Lanes = [f64; BLOCK];

/// One Gaussian, and its share of the mixture.
struct Component {
    mean: Vec<f64>,
    /// The Cholesky factor of the covariance, as a row-major square.
    factor: Vec<f64>,
    /// The logarithm of its share times its density at the mean, but for a constant.
    log_peak: f64,
}

/// The weighted sums of 1, of the points, and of their products. The points are taken relative to
/// the component's last mean, so that little cancels.
#[derive(Clone)]
struct Moments {
    weight: f64,
    first: Vec<f64>,
    /// The lower triangle of a row-major square.
    second: Vec<f64>,
}

/// What some points say about the components.
struct Expectation {
    moments: Vec<Moments>,
    log_likelihood: f64,
    /// Each point's most likely component, and its probability.
    likeliest: Vec<(u32, f64)>,
}

/// Fits a mixture that starts from the clusters of `labels`, which are numbered below `k`. Returns
/// each point's most likely component and its probability.
pub fn fit(
    points: &Points<f64>,
    labels: &[u32],
    k: usize,
    stop: Stop,
) -> Result<Vec<(u32, f64)>, Error> {
    // Start from the moments of each cluster, about one of its points.
    let mut members = vec![0; k];
    for (row, &label) in labels.iter().enumerate() {
        members[label as usize] = row;
    }
    let around = |row: usize| Component {
        mean: points.row(row).to_vec(),
        factor: Vec::new(),
        log_peak: 0.0,
    };
    let mut components: Vec<Component> = members.into_iter().map(around).collect();
    let mut last = expect(points, &components, Some(labels), stop)?;
    let ridge = ridge(&last.moments, points);

    let total: f64 = points.weights.iter().sum();
    last.log_likelihood = f64::NEG_INFINITY;
    for _ in 0..MAX_STEPS {
        let pairs = components.iter().zip(&last.moments);
        components = pairs
            .filter(|(_, moments)| moments.weight > f64::EPSILON)
            .map(|(component, moments)| moments.component(&component.mean, &ridge))
            .collect();
        let next = expect(points, &components, None, stop)?;
        let gain = (next.log_likelihood - last.log_likelihood) / total;
        last = next;
        if gain < TOLERANCE {
            break;
        }
    }
    Ok(last.likeliest)
}

/// What to add to the variance of each column.
fn ridge(clusters: &[Moments], points: &Points<f64>) -> Vec<f64> {
    let total: f64 = points.weights.iter().sum();
    let of_column = |column: usize| {
        let within = clusters.iter().filter(|cluster| cluster.weight > 0.0);
        let within = within.map(|cluster| cluster.weight * cluster.covariance(column, column));
        let variance = within.sum::<f64>() / total;

        // A column that is constant within clusters needs more than the rounding of their means.
        let values = points.values.iter().skip(column).step_by(points.dims);
        let largest = values.fold(0.0, |largest, x| x.abs().max(largest));
        (RIDGE * variance)
            .max((1e-12 * largest).powi(2))
            .max(1e-200)
    };
    (0..points.dims).map(of_column).collect()
}

/// The E step. With `labels`, each point belongs to the component of its label alone.
fn expect(
    points: &Points<f64>,
    components: &[Component],
    labels: Option<&[u32]>,
    stop: Stop,
) -> Result<Expectation, Error> {
    // The tasks depend only on the input, so that sums are added in one order at any thread count.
    let most_tasks = (MAX_SUMS / (components.len() * points.dims.pow(2))).max(2);
    let size = CHUNK.max(points.len().div_ceil(most_tasks));
    let parts = each_chunk(
        (0..points.len()).step_by(size),
        #[inline(always)]
        |start| {
            let mut block = Block::new(points.dims, components.len());
            let mut part = Expectation::new(points.dims, components.len());
            let end = points.len().min(start + size);
            for first in (start..end).step_by(BLOCK) {
                if stop() {
                    return Err(Error::Stopped);
                }
                let rows = first..end.min(first + BLOCK);
                block.load(points, rows.clone());
                match labels {
                    Some(labels) => block.assign(&labels[rows.clone()], &points.weights[rows]),
                    None => block.share(components, &points.weights[rows], &mut part),
                }
                block.add_moments(components, &mut part.moments);
            }
            Ok(part)
        },
    );

    let mut all = Expectation::new(points.dims, components.len());
    for part in parts {
        let part = part?;
        all.log_likelihood += part.log_likelihood;
        all.likeliest.extend(part.likeliest);
        for (sums, part) in all.moments.iter_mut().zip(&part.moments) {
            sums.add(part);
        }
    }
    Ok(all)
}

impl Expectation {
    fn new(dims: usize, k: usize) -> Self {
        let nothing = Moments {
            weight: 0.0,
            first: vec![0.0; dims],
            second: vec![0.0; dims * dims],
        };
        Self {
            moments: vec![nothing; k],
            log_likelihood: 0.0,
            likeliest: Vec::new(),
        }
    }
}

impl Moments {
    fn add(&mut self, other: &Self) {
        self.weight += other.weight;
        let sums = self.first.iter_mut().chain(&mut self.second);
        for (sum, term) in sums.zip(other.first.iter().chain(&other.second)) {
            *sum += term;
        }
    }

    /// The covariance of two columns, `j <= i`.
    fn covariance(&self, i: usize, j: usize) -> f64 {
        let product = self.second[i * self.first.len() + j] / self.weight;
        product - (self.first[i] / self.weight) * (self.first[j] / self.weight)
    }

    /// The M step: the Gaussian with these moments about `origin`.
    fn component(&self, origin: &[f64], ridge: &[f64]) -> Component {
        let dims = origin.len();
        let mut factor = vec![0.0; dims * dims];
        let mut log_peak = self.weight.ln();
        for i in 0..dims {
            for j in 0..=i {
                let known: f64 = (0..j)
                    .map(|c| factor[i * dims + c] * factor[j * dims + c])
                    .sum();
                let rest = self.covariance(i, j) - known;
                factor[i * dims + j] = if j < i {
                    rest / factor[j * dims + j]
                } else {
                    // Rounding can take the rest below zero where columns depend on each other.
                    (rest.max(0.0) + ridge[i]).sqrt()
                };
            }
            log_peak -= factor[i * dims + i].ln();
        }
        let shifts = self.first.iter().map(|sum| sum / self.weight);
        Component {
            mean: origin
                .iter()
                .zip(shifts)
                .map(|(x, shift)| x + shift)
                .collect(),
            factor,
            log_peak,
        }
    }
}

/// Up to [`BLOCK`] points, and the room to work on them.
struct Block {
    columns: Vec<Lanes>,
    scratch: Vec<Lanes>,
    /// For each component, its share of each point's weight. Lanes without a point have none.
    shares: Vec<Lanes>,
}

impl Block {
    fn new(dims: usize, k: usize) -> Self {
        Self {
            columns: vec![[0.0; BLOCK]; dims],
            scratch: vec![[0.0; BLOCK]; dims],
            shares: vec![[0.0; BLOCK]; k],
        }
    }

    #[inline(always)]
    fn load(&mut self, points: &Points<f64>, rows: std::ops::Range<usize>) {
        for (lane, row) in rows.enumerate() {
            for (column, &x) in self.columns.iter_mut().zip(points.row(row)) {
                column[lane] = x;
            }
        }
    }

    /// Gives each point to the component of its label.
    fn assign(&mut self, labels: &[u32], weights: &[f64]) {
        self.shares.fill([0.0; BLOCK]);
        for (lane, (&label, &weight)) in labels.iter().zip(weights).enumerate() {
            self.shares[label as usize][lane] = weight;
        }
    }

    /// Shares each point among the components by their densities, and records it in `found`.
    #[inline(always)]
    fn share(&mut self, components: &[Component], weights: &[f64], found: &mut Expectation) {
        // Find the logarithms of the densities. Solving with the Cholesky factor gives coordinates
        // in which the Gaussian is a standard one.
        let dims = self.columns.len();
        for (component, logs) in components.iter().zip(&mut self.shares) {
            *logs = [component.log_peak; BLOCK];
            for (i, factors) in component.factor.chunks_exact(dims).enumerate() {
                let mut rest = self.columns[i];
                rest.iter_mut().for_each(|x| *x -= component.mean[i]);
                for (solved, factor) in self.scratch[..i].iter().zip(factors) {
                    rest.iter_mut()
                        .zip(solved)
                        .for_each(|(x, y)| *x -= factor * y);
                }
                let scale = factors[i].recip();
                rest.iter_mut().for_each(|x| *x *= scale);
                logs.iter_mut()
                    .zip(&rest)
                    .for_each(|(log, x)| *log -= 0.5 * x * x);
                self.scratch[i] = rest;
            }
        }

        // Turn them into shares, relative to the greatest so that none overflows.
        for (lane, weight) in weights.iter().enumerate() {
            let logs = (0..).zip(self.shares.iter().map(|logs| logs[lane]));
            let higher = |a: (u32, f64), b: (u32, f64)| if b.1 > a.1 { b } else { a };
            let (likeliest, greatest) = logs.fold((0, f64::MIN), higher);
            let mut sum = 0.0;
            for shares in &mut self.shares {
                // A smaller share would not change the sum.
                let log = shares[lane] - greatest;
                shares[lane] = if log > -40.0 { log.exp() } else { 0.0 };
                sum += shares[lane];
            }
            let scale = weight / sum;
            self.shares
                .iter_mut()
                .for_each(|shares| shares[lane] *= scale);
            found.log_likelihood += weight * (greatest + sum.ln());
            found.likeliest.push((likeliest, sum.recip()));
        }
        for shares in &mut self.shares {
            shares[weights.len()..].fill(0.0);
        }
    }

    #[inline(always)]
    fn add_moments(&mut self, components: &[Component], moments: &mut [Moments]) {
        let dims = self.columns.len();
        for ((component, shares), sums) in components.iter().zip(&self.shares).zip(moments) {
            sums.weight += shares.iter().sum::<f64>();
            for i in 0..dims {
                let mut weighted = self.columns[i];
                weighted.iter_mut().for_each(|x| *x -= component.mean[i]);
                self.scratch[i] = weighted;
                sums.first[i] += dot(&weighted, shares);
                weighted
                    .iter_mut()
                    .zip(shares)
                    .for_each(|(x, share)| *x *= share);
                for j in 0..=i {
                    sums.second[i * dims + j] += dot(&weighted, &self.scratch[j]);
                }
            }
        }
    }
}

/// Eight independent sums, which the compiler turns into vector code.
#[inline(always)]
fn dot(a: &Lanes, b: &Lanes) -> f64 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    /// The density of a Gaussian in two dimensions times its share, by the textbook's formula.
    fn density(moments: &Moments, origin: &[f64], point: &[f64]) -> f64 {
        let [a, b, c] = [(0, 0), (1, 0), (1, 1)].map(|(i, j)| moments.covariance(i, j));
        let [x, y] = [0, 1].map(|i| point[i] - origin[i] - moments.first[i] / moments.weight);
        let determinant = a * c - b * b;
        let distance = (c * x * x - 2.0 * b * x * y + a * y * y) / determinant;
        moments.weight * (-0.5 * distance).exp() / determinant.sqrt()
    }

    #[test]
    fn a_step_gives_the_probabilities_of_the_formula() {
        for seed in 0..20 {
            let mut random = Random::new(seed, 0);
            let count = 40 + 13 * seed as usize;
            let points = Points {
                dims: 2,
                values: (0..2 * count).map(|_| random.unit()).collect(),
                weights: (0..count).map(|row| 1.0 + (row % 4) as f64).collect(),
            };
            let labels = Vec::from_iter((0..count as u32).map(|row| row % 3));
            let origin = [0.3, 0.6];
            let starts = [(); 3].map(|()| Component {
                mean: origin.into(),
                factor: Vec::new(),
                log_peak: 0.0,
            });
            let moments = expect(&points, &starts, Some(&labels), &|| false)
                .unwrap()
                .moments;
            let weight: f64 = moments.iter().map(|moments| moments.weight).sum();
            assert_eq!(weight, points.weights.iter().sum::<f64>());

            let fitted = moments
                .iter()
                .map(|sums| sums.component(&origin, &[0.0; 2]));
            let found = expect(&points, &Vec::from_iter(fitted), None, &|| false).unwrap();
            for (row, &(label, probability)) in found.likeliest.iter().enumerate() {
                let densities = moments
                    .iter()
                    .map(|sums| density(sums, &origin, points.row(row)));
                let densities = Vec::from_iter(densities);
                let greatest = densities.iter().copied().fold(0.0, f64::max);
                assert_eq!(densities[label as usize], greatest);
                assert!((probability - greatest / densities.iter().sum::<f64>()).abs() < 1e-9);
            }
        }
    }
}
