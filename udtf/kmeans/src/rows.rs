//! The distinct rows of the input, in an order that depends only on their values.

use std::cmp::Ordering;

use rayon::prelude::*;

use crate::Error;
use crate::mean::{mean, scale_to};
use crate::points::{CHUNK, Points, each_chunk, unrolled};
use crate::random::mix;
use crate::real::Real;

/// How many rows a column's origin is the median of.
const MEDIAN_OF: usize = 255;
/// How many rows are transposed at a time, so that the rows being written stay in the first-level
/// cache.
const TILE: usize = 64;

/// The input's rows, with equal ones grouped together.
pub struct DistinctRows<'a> {
    columns: &'a [&'a [f64]],
    standardize: bool,
    /// An entry for every input row: 32 bits of its hash in the high half, and its index in the low
    /// half. Equal rows are adjacent.
    order: Vec<u64>,
    /// Where each distinct row starts in `order`, and then the end.
    starts: Vec<u32>,
}

impl<'a> DistinctRows<'a> {
    /// Groups the rows of `columns`, after checking their shape and that all values are finite.
    pub fn new(columns: &'a [&'a [f64]], standardize: bool) -> Result<Self, Error> {
        let len = columns.first().ok_or(Error::Shape)?.len();
        if u32::try_from(len).is_err() || columns.iter().any(|column| column.len() != len) {
            return Err(Error::Shape);
        }

        // Sort by hash, which brings equal rows together and shuffles the rest.
        let mut order = hashed(columns, len)?;
        sort_hashes(&mut order, 63);

        // Different rows may share a hash. So sort each run of one hash by value, column by column,
        // and start a distinct row wherever the values change.
        let compare = |a: &u64, b: &u64| {
            let mut orderings = columns
                .iter()
                .map(|column| column[index(*a)].partial_cmp(&column[index(*b)]));
            orderings
                .find_map(|ordering| ordering.filter(|o| o.is_ne()))
                .unwrap_or(Ordering::Equal)
        };
        let mut starts = Vec::with_capacity(len + 1);
        let mut position = 0;
        for same_hash in order.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            if let [_] = same_hash {
                starts.push(position);
                position += 1;
                continue;
            }
            same_hash.sort_unstable_by(compare);
            for equal in same_hash.chunk_by(|a, b| compare(a, b).is_eq()) {
                starts.push(position);
                position += equal.len() as u32;
            }
        }
        starts.push(position);
        Ok(Self {
            columns,
            standardize,
            order,
            starts,
        })
    }

    /// The number of distinct rows.
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Every input row, in the order of the distinct rows.
    pub fn order(&self) -> Vec<usize> {
        self.order.iter().map(|&row| index(row)).collect()
    }

    /// What each column is multiplied by: 1, or what standardizes it.
    pub fn scales(&self) -> Vec<f64> {
        let scale = |column: &&[f64]| {
            if self.standardize && self.len() > 0 {
                // An axis scales offsets, which are halved, and the caller scales whole values.
                self.axis(column).scale / 2.0
            } else {
                1.0
            }
        };
        self.columns.iter().map(scale).collect()
    }

    /// Gives each input row the label of its distinct row.
    pub fn spread(&self, distinct_labels: &[u32]) -> Vec<u32> {
        let mut labels = vec![0; self.order.len()];
        for (bounds, &label) in self.starts.windows(2).zip(distinct_labels) {
            for &row in &self.order[bounds[0] as usize..bounds[1] as usize] {
                labels[index(row)] = label;
            }
        }
        labels
    }

    /// The distinct rows as points around the origin, scaled into the range that `T` squares
    /// safely.
    pub fn points<T: Real>(&self) -> Points<T> {
        let dims = self.columns.len();

        // Find each column's origin and scale, and then one power of two for all columns that
        // brings the largest coordinate into range.
        let axes: Vec<Axis> = each_chunk(self.columns.iter(), |column| self.axis(column));
        let scale = scale_to(
            axes.iter()
                .map(|axis| axis.reach * axis.scale)
                .fold(0.0, f64::max),
            T::RANGE,
        );

        // Transposing in input order and then moving whole rows misses the cache once for each
        // row; gathering from the columns would miss once for each value.
        let mut by_input = vec![T::default(); self.order.len() * dims];
        each_chunk(
            by_input.chunks_mut(CHUNK * dims).enumerate(),
            |(chunk, rows)| {
                for (tile, rows) in rows.chunks_mut(TILE * dims).enumerate() {
                    let first = chunk * CHUNK + tile * TILE;
                    for (dim, (column, axis)) in self.columns.iter().zip(&axes).enumerate() {
                        for (row, &x) in rows.chunks_exact_mut(dims).zip(&column[first..]) {
                            row[dim] = T::from_f64(offset(x, axis.origin) * axis.scale * scale);
                        }
                    }
                }
            },
        );

        // Copy one input row for each distinct row, in hash order.
        let mut values = vec![T::default(); self.len() * dims];
        each_chunk(
            values.chunks_mut(CHUNK * dims).enumerate(),
            |(chunk, rows)| {
                unrolled(
                    dims,
                    #[inline(always)]
                    |dims| {
                        for (distinct, row) in (chunk * CHUNK..).zip(rows.chunks_exact_mut(dims)) {
                            row.copy_from_slice(
                                &by_input[self.input_row(distinct) * dims..][..dims],
                            );
                        }
                    },
                );
            },
        );
        drop(by_input);

        // A point's weight is the number of input rows that equal it.
        let weights = self
            .starts
            .par_windows(2)
            .with_min_len(CHUNK)
            .map(|bounds| f64::from(bounds[1] - bounds[0]))
            .collect();
        Points {
            dims,
            values,
            weights,
        }
    }

    /// The index of one input row that equals the given distinct row.
    fn input_row(&self, distinct: usize) -> usize {
        index(self.order[self.starts[distinct] as usize])
    }

    /// Works out how to shift and scale one column.
    ///
    /// The origin is a median and not the minimum, which one far outlier would drag away from all
    /// other rows, taking their precision with it.
    fn axis(&self, column: &[f64]) -> Axis {
        // The rows are in hash order, so the first are a uniform sample. Adding zero turns -0.0
        // into 0.0.
        let mut sample: Vec<f64> = (0..self.len().min(MEDIAN_OF))
            .map(|row| column[self.input_row(row)] + 0.0)
            .collect();
        let middle = sample.len() / 2;
        let origin = *sample.select_nth_unstable_by(middle, f64::total_cmp).1;
        // Magnitudes order as their bits do, and an integer maximum vectorizes.
        let reach = f64::from_bits(
            column
                .iter()
                .map(|&x| offset(x, origin).abs().to_bits())
                .max()
                .unwrap_or(0),
        );
        if !self.standardize || reach == 0.0 {
            return Axis {
                origin,
                reach,
                scale: 1.0,
            };
        }

        // Bring the offsets to about 1 before taking their deviation, so that no square overflows.
        let unit = scale_to(reach, 0);
        let scaled = column.iter().map(|&x| offset(x, origin) * unit);
        let centre = mean(scaled.clone());
        let deviation = mean(scaled.map(|x| (x - centre) * (x - centre))).sqrt();
        Axis {
            origin,
            reach,
            scale: (unit / deviation).min(f64::MAX),
        }
    }
}

/// How a column becomes a coordinate: its [`offset`] from `origin`, times `scale`.
struct Axis {
    origin: f64,
    /// The largest [`offset`] from the origin.
    reach: f64,
    scale: f64,
}

/// Half the difference between `x` and `origin`. Unlike the whole, it cannot overflow.
fn offset(x: f64, origin: f64) -> f64 {
    x * 0.5 - origin * 0.5
}

/// The input row's index in an entry of [`DistinctRows::order`].
fn index(row: u64) -> usize {
    row as u32 as usize
}

/// The entries of [`DistinctRows::order`], unsorted. Checks on the way that all values are finite.
fn hashed(columns: &[&[f64]], len: usize) -> Result<Vec<u64>, Error> {
    let mut rows = vec![0_u64; len];
    let not_finite = each_chunk(rows.chunks_mut(CHUNK).enumerate(), |(chunk, hashes)| {
        let first = chunk * CHUNK;

        // Fold one column at a time into the hashes of the chunk's rows.
        for (number, column) in columns.iter().enumerate() {
            let mut finite = true;
            for (hash, x) in hashes.iter_mut().zip(&column[first..]) {
                finite &= x.is_finite();
                // Adding zero turns -0.0 into 0.0.
                *hash = (*hash ^ (x + 0.0).to_bits())
                    .rotate_left(29)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            if !finite {
                return Some(number);
            }
        }
        for (row, hash) in (first as u64..).zip(hashes) {
            *hash = mix(*hash) << 32 | row;
        }
        None
    });

    // Each chunk reports its first column with a value that is not finite. Blame the first of all.
    not_finite
        .into_iter()
        .flatten()
        .min()
        .map_or(Ok(rows), |column| Err(Error::NotFinite(column)))
}

/// Sorts numbers that agree in all bits above `bit`, by a parallel radix sort. Hashes split evenly
/// at each bit, so no pivot has to be found.
fn sort_hashes(hashes: &mut [u64], bit: u32) {
    if hashes.len() <= CHUNK || bit < 32 {
        return hashes.sort_unstable();
    }

    // Move the numbers whose bit is 0 to the front, without a branch.
    let mut low = 0;
    for at in 0..hashes.len() {
        let is_low = hashes[at] >> bit & 1 == 0;
        hashes.swap(low, at);
        low += usize::from(is_low);
    }
    let (low, high) = hashes.split_at_mut(low);
    rayon::join(|| sort_hashes(low, bit - 1), || sort_hashes(high, bit - 1));
}
