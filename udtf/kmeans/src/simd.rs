//! Squared distances from points to centres, on the widest vectors that the CPU has.
//!
//! A vector is a SIMD register, and a lane is one number in it. There are two layouts:
//!
//! In many dimensions, a vector holds one coordinate of several centres, and eight points are
//! measured against it at once. Points therefore stay row-major, and any subset of them can be
//! measured. See `FindNearest`.
//!
//! In few dimensions, most of that time would go to finding a vector's least lane. So there the
//! points are transposed in blocks, and a vector holds one coordinate of several points. See
//! `Across`.
//!
//! Differences are squared directly: the cheaper `|x|² - 2x·c + |c|²` cancels badly far from the
//! origin.

use pulp::{Arch, Simd, WithSimd};

use crate::points::{Points, unrolled};
use crate::real::Real;

/// Points measured at once: enough independent sums to hide the latency of a multiply-add.
const TILE: usize = 8;
/// The most dimensions in which it pays to transpose points so that each lane holds one.
const FEW_DIMS: usize = 16;
/// How many points are transposed at once.
const BLOCK: usize = 64;
/// How many vectors of transposed points are measured together.
const ABREAST: usize = 2;

/// A point's nearest centre, and its squared distances to that one and to the runner-up.
#[derive(Clone, Copy)]
pub struct Nearest<T> {
    pub centre: u32,
    pub best: T,
    pub second: T,
}

/// Centres laid out for measuring: by vector, then coordinate, then lane. Spare lanes hold a
/// centre at infinity.
pub struct Centres<T> {
    arch: Arch,
    values: Vec<T>,
    /// Each lane's centre number, as a float so that it moves through the same vector operations.
    numbers: Vec<T>,
    /// The centres again, row-major and without spares. Empty if they have more than [`FEW_DIMS`]
    /// dimensions.
    rows: Vec<T>,
}

impl<T: Real> Centres<T> {
    /// Lays out row-major `centres`.
    pub fn new(centres: &[f64], dims: usize) -> Self {
        let arch = Arch::new();
        let lanes = arch.dispatch(VectorBytes) / size_of::<T>();
        let width = (centres.len() / dims).next_multiple_of(lanes);
        let mut values = vec![T::INFINITY; width * dims];

        // Centre n goes to lane n % lanes of group n / lanes. A group has one vector for each
        // coordinate, so the coordinates of one centre lie `lanes` apart.
        for (number, centre) in centres.chunks_exact(dims).enumerate() {
            let first = number / lanes * lanes * dims + number % lanes;
            values[first..]
                .iter_mut()
                .step_by(lanes)
                .zip(centre)
                .for_each(|(slot, &x)| *slot = T::from_f64(x));
        }
        let rows = if dims <= FEW_DIMS {
            centres.iter().map(|&x| T::from_f64(x)).collect()
        } else {
            Vec::new()
        };
        Self {
            arch,
            values,
            rows,
            numbers: (0..width)
                .map(|number| T::from_f64(number as f64))
                .collect(),
        }
    }

    /// The number of centres, spare lanes included.
    pub fn width(&self) -> usize {
        self.numbers.len()
    }

    /// Calls `found` with the nearest centre of each of `rows`, in order. Ties go to the lower
    /// number.
    pub fn nearest(
        &self,
        points: &Points<T>,
        rows: impl Iterator<Item = usize>,
        found: impl FnMut(usize, Nearest<T>),
    ) {
        let search = FindNearest {
            centres: self,
            points,
            rows,
            found,
        };
        if self.rows.is_empty() {
            self.arch.dispatch(search)
        } else {
            self.arch.dispatch(Across(search))
        }
    }

    /// Fills `out` with [`Self::width`] squared distances for each of `rows`.
    pub fn distances(
        &self,
        points: &Points<T>,
        rows: impl ExactSizeIterator<Item = usize>,
        out: &mut Vec<T>,
    ) {
        out.resize(rows.len() * self.width(), T::default());
        self.arch.dispatch(MeasureAll {
            centres: self,
            points,
            rows,
            out,
        });
    }
}

/// The squared distances from `point` to the `chosen` ones of the row-major `centres`.
#[inline(always)]
pub fn distances_to<T: Real, const N: usize>(
    point: &[T],
    centres: &[T],
    chosen: &[u32; N],
) -> [T; N] {
    let mut rows = [point; N];
    for (row, &centre) in rows.iter_mut().zip(chosen) {
        *row = &centres[centre as usize * point.len()..][..point.len()];
    }
    let measure = MeasureChosen {
        point,
        centres: rows,
    };
    if point.len() < FEW_DIMS {
        return measure.with_simd(pulp::Scalar::new());
    }
    Arch::new().dispatch(measure)
}

/// The work of [`distances_to`]. A vector holds several coordinates of one point.
struct MeasureChosen<'a, T, const N: usize> {
    point: &'a [T],
    centres: [&'a [T]; N],
}

impl<T: Real, const N: usize> WithSimd for MeasureChosen<'_, T, N> {
    type Output = [T; N];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> [T; N] {
        let point = T::vectors::<S>(self.point);
        let mut centres = [point; N];
        for (vectors, centre) in centres.iter_mut().zip(self.centres) {
            *vectors = &T::vectors::<S>(centre)[..point.len()];
        }
        let mut sums = [T::splat(simd, T::default()); N];
        for (index, &x) in point.iter().enumerate() {
            for (sum, centre) in sums.iter_mut().zip(&centres) {
                *sum = T::add_square(simd, *sum, x, centre[index]);
            }
        }

        // Add up the lanes, and the coordinates that fill no vector.
        let done = size_of_val(point) / size_of::<T>();
        let mut distances = [T::default(); N];
        for ((distance, sum), centre) in distances.iter_mut().zip(sums).zip(self.centres) {
            *distance = T::total(simd, sum);
            for (&x, &c) in self.point[done..].iter().zip(&centre[done..]) {
                *distance += (x - c) * (x - c);
            }
        }
        distances
    }
}

/// Asks pulp how many bytes a vector has on this CPU.
struct VectorBytes;

impl WithSimd for VectorBytes {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> usize {
        size_of::<S::f64s>()
    }
}

/// The next [`TILE`] rows, and how many of them are real. A short tile is padded with row 0.
#[inline(always)]
fn next_tile(rows: &mut impl Iterator<Item = usize>) -> ([usize; TILE], usize) {
    let mut tile = [0; TILE];
    let mut len = 0;
    for (slot, row) in tile.iter_mut().zip(rows) {
        *slot = row;
        len += 1;
    }
    (tile, len)
}

/// The squared distances from each point of `tile` to one group of centres, a centre to a lane.
/// `centres` has the group's vector for each coordinate.
#[inline(always)]
fn measure<T: Real, S: Simd>(
    simd: S,
    points: &Points<T>,
    tile: &[usize; TILE],
    centres: &[T::Vector<S>],
) -> [T::Vector<S>; TILE] {
    let mut rows: [&[T]; TILE] = [&[]; TILE];
    for (row, &index) in rows.iter_mut().zip(tile) {
        *row = &points.row(index)[..centres.len()];
    }
    let mut sums = [T::splat(simd, T::default()); TILE];
    for (dim, &centre) in centres.iter().enumerate() {
        for (sum, row) in sums.iter_mut().zip(&rows) {
            *sum = T::add_square(simd, *sum, T::splat(simd, row[dim]), centre);
        }
    }
    sums
}

/// The search of [`Centres::nearest`], with a centre in each lane.
struct FindNearest<'a, T, R, F> {
    centres: &'a Centres<T>,
    points: &'a Points<T>,
    rows: R,
    found: F,
}

impl<T: Real, R: Iterator<Item = usize>, F: FnMut(usize, Nearest<T>)> WithSimd
    for FindNearest<'_, T, R, F>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let infinity = T::splat(simd, T::INFINITY);
        let vectors = T::vectors::<S>(&self.centres.values).chunks_exact(self.points.dims);
        let numbers = T::vectors::<S>(&self.centres.numbers);
        while let (tile, len @ 1..) = next_tile(&mut self.rows) {
            // Each lane keeps the best two of the centres that pass through it.
            let mut best = [infinity; TILE];
            let mut second = [infinity; TILE];
            let mut number = [infinity; TILE];
            for (centres, &numbers) in vectors.clone().zip(numbers) {
                let distances = measure(simd, self.points, &tile, centres);
                for i in 0..TILE {
                    keep_best::<T, S>(
                        simd,
                        [&mut number[i], &mut best[i], &mut second[i]],
                        numbers,
                        distances[i],
                    );
                }
            }

            // Then reduce each point's lanes to one answer.
            for i in 0..len.min(TILE) {
                let least = T::least(simd, best[i]);

                // Of the lanes that have the least distance, the lowest centre number wins.
                let centre = T::least(
                    simd,
                    T::if_equal(simd, best[i], T::splat(simd, least), [number[i], infinity]),
                );

                // The runner-up is the second of the winner's lane, or the best of another lane.
                let next = T::least(
                    simd,
                    T::if_equal(
                        simd,
                        number[i],
                        T::splat(simd, centre),
                        [second[i], best[i]],
                    ),
                );
                (self.found)(
                    tile[i],
                    Nearest {
                        centre: centre.to_f64() as u32,
                        best: least,
                        second: next,
                    },
                );
            }
        }
    }
}

/// The same search, with a point in each lane. It gives the same results.
struct Across<Search>(Search);

impl<T: Real, R: Iterator<Item = usize>, F: FnMut(usize, Nearest<T>)> WithSimd
    for Across<FindNearest<'_, T, R, F>>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let FindNearest {
            centres,
            points,
            mut rows,
            mut found,
        } = self.0;
        let mut indices = [0; BLOCK];
        let mut columns = [[T::default(); BLOCK]; FEW_DIMS];
        let mut results = [[T::default(); BLOCK]; 3];
        loop {
            // Transpose the next block of points into one column for each coordinate, and measure
            // it.
            let mut len = 0;
            unrolled(
                points.dims,
                #[inline(always)]
                |dims| {
                    for (slot, row) in (0..BLOCK).zip(&mut rows) {
                        let point = &points.values[row * dims..][..dims];
                        columns
                            .iter_mut()
                            .zip(point)
                            .for_each(|(column, &x)| column[slot] = x);
                        (indices[slot], len) = (row, slot + 1);
                    }
                    nearest_across(simd, &columns[..dims], len, &centres.rows, &mut results);
                },
            );

            // Report the block's results. A block that is not full was the last.
            let [number, best, second] = &results;
            for i in 0..len.min(BLOCK) {
                found(
                    indices[i],
                    Nearest {
                        centre: number[i].to_f64() as u32,
                        best: best[i],
                        second: second[i],
                    },
                );
            }
            if len < BLOCK {
                return;
            }
        }
    }
}

/// Fills `results` for the first `len` points of `columns` with three rows: the number of the
/// nearest centre, the squared distance to it, and that to the runner-up.
#[inline(always)]
fn nearest_across<T: Real, S: Simd>(
    simd: S,
    columns: &[[T; BLOCK]],
    len: usize,
    centres: &[T],
    results: &mut [[T; BLOCK]; 3],
) {
    let zero = T::splat(simd, T::default());
    let infinity = T::splat(simd, T::INFINITY);

    // Take the points `ABREAST` vectors at a time, and run every centre past them.
    for first in (0..len.div_ceil(size_of::<T::Vector<S>>() / size_of::<T>())).step_by(ABREAST) {
        let mut number = [zero; ABREAST];
        let mut best = [infinity; ABREAST];
        let mut second = [infinity; ABREAST];
        for (index, centre) in (0_u32..).zip(centres.chunks_exact(columns.len())) {
            let candidate = T::splat(simd, T::from_f64(index.into()));
            let mut distances = [zero; ABREAST];
            for (column, &c) in columns.iter().zip(centre) {
                for (sum, &x) in distances
                    .iter_mut()
                    .zip(&T::vectors::<S>(column)[first..first + ABREAST])
                {
                    *sum = T::add_square(simd, *sum, x, T::splat(simd, c));
                }
            }
            for i in 0..ABREAST {
                keep_best::<T, S>(
                    simd,
                    [&mut number[i], &mut best[i], &mut second[i]],
                    candidate,
                    distances[i],
                );
            }
        }
        for (result, vectors) in results.iter_mut().zip([number, best, second]) {
            T::vectors_mut::<S>(result)[first..first + ABREAST].copy_from_slice(&vectors);
        }
    }
}

/// In each lane, lets the centre numbered `candidate`, at `distance`, compete with the best two so
/// far. On a tie the earlier centre stays.
#[inline(always)]
fn keep_best<T: Real, S: Simd>(
    simd: S,
    [number, best, second]: [&mut T::Vector<S>; 3],
    candidate: T::Vector<S>,
    distance: T::Vector<S>,
) {
    let lower = T::min(simd, *best, distance);
    *second = T::min(simd, *second, T::max(simd, *best, distance));
    *number = T::if_equal(simd, lower, *best, [*number, candidate]);
    *best = lower;
}

/// The work of [`Centres::distances`].
struct MeasureAll<'a, T, R> {
    centres: &'a Centres<T>,
    points: &'a Points<T>,
    rows: R,
    out: &'a mut [T],
}

impl<T: Real, R: Iterator<Item = usize>> WithSimd for MeasureAll<'_, T, R> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let vectors = T::vectors::<S>(&self.centres.values).chunks_exact(self.points.dims);
        let width = vectors.len();
        for out in T::vectors_mut::<S>(self.out).chunks_mut(TILE * width) {
            let (tile, len) = next_tile(&mut self.rows);
            for (vector, centres) in vectors.clone().enumerate() {
                let distances = measure(simd, self.points, &tile, centres);
                for (i, &distance) in distances.iter().enumerate().take(len) {
                    out[i * width + vector] = distance;
                }
            }
        }
    }
}
