//! Weighted points, and the helpers that work through them in parallel chunks.

use std::ops::Range;

use crate::real::Real;

/// The rows of one parallel task. Fixed, so that sums are added in one order at any thread count.
pub const CHUNK: usize = 8192;

/// The points to cluster, in the precision `T`.
pub struct Points<T> {
    /// The number of coordinates of a point.
    pub dims: usize,
    /// The coordinates, row-major.
    pub values: Vec<T>,
    /// How many input rows each point stands for.
    pub weights: Vec<f64>,
}

impl<T: Real> Points<T> {
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[T] {
        &self.values[index * self.dims..][..self.dims]
    }

    /// The coordinates of the point at `index` in double precision, as centres have them.
    pub fn centre(&self, index: usize) -> impl Iterator<Item = f64> + '_ {
        self.row(index).iter().map(|x| x.to_f64())
    }

    /// The points at the given indices, with new weights.
    pub fn select(&self, chosen: impl Iterator<Item = (usize, f64)>) -> Self {
        let (indices, weights): (Vec<usize>, _) = chosen.unzip();
        let mut values = Vec::with_capacity(indices.len() * self.dims);
        indices
            .iter()
            .for_each(|&index| values.extend_from_slice(self.row(index)));
        Self {
            dims: self.dims,
            values,
            weights,
        }
    }

    /// The squared distance from the point at `index` to `centre`, in double precision. Only the
    /// first `dims` numbers of `centre` are read.
    #[inline(always)]
    pub fn distance(&self, index: usize, centre: &[f64]) -> f64 {
        let square = |(x, c): (&T, &f64)| (x.to_f64() - c) * (x.to_f64() - c);

        // Split the coordinates into groups of eight and a rest. A short point is all rest.
        let (row, row_rest) = self.row(index).as_chunks::<8>();
        let (centre, centre_rest) = centre[..self.dims].as_chunks::<8>();
        let rest = unrolled(
            row_rest.len(),
            #[inline(always)]
            |len| {
                row_rest[..len]
                    .iter()
                    .zip(&centre_rest[..len])
                    .map(square)
                    .sum()
            },
        );
        if row.is_empty() {
            return rest;
        }
        // Eight independent sums, which the compiler turns into vector code.
        let mut sums = [0.0; 8];
        for (xs, cs) in row.iter().zip(centre) {
            sums.iter_mut()
                .zip(xs.iter().zip(cs))
                .for_each(|(sum, pair)| *sum += square(pair));
        }
        sums.iter().sum::<f64>() + rest
    }
}

/// Calls `work(len)`, with a copy of `work` compiled for each small `len`, so that its loops
/// unroll. A loop over so few numbers is otherwise mostly overhead.
#[inline(always)]
pub fn unrolled<R>(len: usize, mut work: impl FnMut(usize) -> R) -> R {
    match len {
        2 => work(2),
        3 => work(3),
        4 => work(4),
        _ => work(len),
    }
}

/// Runs `work` on each chunk, in parallel if there are several, and returns the results in order.
pub fn each_chunk<C: Send, R: Send>(
    chunks: impl ExactSizeIterator<Item = C>,
    work: impl Fn(C) -> R + Sync + Send,
) -> Vec<R> {
    use rayon::prelude::*;
    // Lets the compiler use the CPU's widest vectors in whatever it inlines. The arithmetic is the
    // same.
    let arch = pulp::Arch::new();
    let work = |chunk| {
        arch.dispatch(
            #[inline(always)]
            || work(chunk),
        )
    };
    match chunks.len() {
        0 | 1 => chunks.map(work).collect(),
        _ => chunks
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(work)
            .collect(),
    }
}

/// `0..len` in pieces of [`CHUNK`].
pub fn chunk_ranges(len: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    (0..len)
        .step_by(CHUNK)
        .map(move |start| start..len.min(start + CHUNK))
}
