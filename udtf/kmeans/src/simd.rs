//! Squared distances from points to centres, on the widest vectors that the CPU has.
//!
//! A vector holds one coordinate of several centres, and eight points are measured against it at
//! once. Points therefore stay row-major, and any subset of them can be measured. Differences are
//! squared directly: the cheaper `|x|² - 2x·c + |c|²` cancels badly far from the origin.

use pulp::{Arch, Simd, WithSimd};

use crate::points::Points;

/// Points measured at once: enough independent sums to hide the latency of a multiply-add.
const TILE: usize = 8;

/// A precision to search in.
pub trait Real: Copy + Default + Send + Sync + PartialOrd + std::ops::SubAssign + 'static {
    /// Coordinates are scaled to about `2^RANGE`, so that sums of their squares stay finite.
    const RANGE: i32;
    /// The least error, as a share of the points' squared norms, that this precision resolves.
    const RESOLUTION: f64;
    const INFINITY: Self;
    type Vector<S: Simd>: Copy;

    fn from_f64(x: f64) -> Self;
    fn to_f64(self) -> f64;
    fn sqrt(self) -> Self;
    fn vectors<S: Simd>(values: &[Self]) -> &[Self::Vector<S>];
    fn vectors_mut<S: Simd>(values: &mut [Self]) -> &mut [Self::Vector<S>];
    fn splat<S: Simd>(simd: S, x: Self) -> Self::Vector<S>;
    /// `sum + (a - b)²`
    fn add_square<S: Simd>(simd: S, sum: Self::Vector<S>, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn min<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn max<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `pair[0]` in the lanes where `a == b`, else `pair[1]`.
    fn if_equal<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        pair: [Self::Vector<S>; 2],
    ) -> Self::Vector<S>;
    fn least<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
}

macro_rules! real {
    ($t:ty, $range:expr, $resolution:expr, $vector:ident, $view:ident, $view_mut:ident, $splat:ident, $sub:ident,
     $mul_add:ident, $min:ident, $max:ident, $equal:ident, $select:ident, $least:ident) => {
        impl Real for $t {
            const RANGE: i32 = $range;
            const RESOLUTION: f64 = $resolution;
            const INFINITY: Self = <$t>::INFINITY;
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn from_f64(x: f64) -> Self {
                x as $t
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                <$t>::sqrt(self)
            }
            #[inline(always)]
            fn vectors<S: Simd>(values: &[Self]) -> &[S::$vector] {
                S::$view(values).0
            }
            #[inline(always)]
            fn vectors_mut<S: Simd>(values: &mut [Self]) -> &mut [S::$vector] {
                S::$view_mut(values).0
            }
            #[inline(always)]
            fn splat<S: Simd>(simd: S, x: Self) -> S::$vector {
                simd.$splat(x)
            }
            #[inline(always)]
            fn add_square<S: Simd>(simd: S, sum: S::$vector, a: S::$vector, b: S::$vector) -> S::$vector {
                let difference = simd.$sub(a, b);
                simd.$mul_add(difference, difference, sum)
            }
            #[inline(always)]
            fn min<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$min(a, b)
            }
            #[inline(always)]
            fn max<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$max(a, b)
            }
            #[inline(always)]
            fn if_equal<S: Simd>(simd: S, a: S::$vector, b: S::$vector, pair: [S::$vector; 2]) -> S::$vector {
                simd.$select(simd.$equal(a, b), pair[0], pair[1])
            }
            #[inline(always)]
            fn least<S: Simd>(simd: S, a: S::$vector) -> Self {
                simd.$least(a)
            }
        }
    };
}

real!(
    f32,
    30,
    1e-7,
    f32s,
    as_simd_f32s,
    as_mut_simd_f32s,
    splat_f32s,
    sub_f32s,
    mul_add_e_f32s,
    min_f32s,
    max_f32s,
    equal_f32s,
    select_f32s,
    reduce_min_f32s
);
real!(
    f64,
    400,
    0.0,
    f64s,
    as_simd_f64s,
    as_mut_simd_f64s,
    splat_f64s,
    sub_f64s,
    mul_add_e_f64s,
    min_f64s,
    max_f64s,
    equal_f64s,
    select_f64s,
    reduce_min_f64s
);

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
}

impl<T: Real> Centres<T> {
    /// Lays out row-major `centres`.
    pub fn new(centres: &[f64], dims: usize) -> Self {
        let arch = Arch::new();
        let lanes = arch.dispatch(VectorBytes) / size_of::<T>();
        let width = (centres.len() / dims).next_multiple_of(lanes);
        let mut values = vec![T::INFINITY; width * dims];
        for (number, centre) in centres.chunks_exact(dims).enumerate() {
            let first = number / lanes * lanes * dims + number % lanes;
            values[first..].iter_mut().step_by(lanes).zip(centre).for_each(|(slot, &x)| *slot = T::from_f64(x));
        }
        Self { arch, values, numbers: (0..width).map(|number| T::from_f64(number as f64)).collect() }
    }

    /// The number of centres, spare lanes included.
    pub fn width(&self) -> usize {
        self.numbers.len()
    }

    /// Calls `found` with the nearest centre of each of `rows`, in order. Ties go to the lower number.
    pub fn nearest(&self, points: &Points<T>, rows: impl Iterator<Item = usize>, found: impl FnMut(usize, Nearest<T>)) {
        self.arch.dispatch(FindNearest { centres: self, points, rows, found });
    }

    /// Fills `out` with [`Self::width`] squared distances for each of `rows`.
    pub fn distances(&self, points: &Points<T>, rows: std::ops::Range<usize>, out: &mut Vec<T>) {
        out.resize(rows.len() * self.width(), T::default());
        self.arch.dispatch(MeasureAll { centres: self, points, rows, out });
    }
}

struct VectorBytes;

impl WithSimd for VectorBytes {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> usize {
        size_of::<S::f64s>()
    }
}

/// The next rows and how many of them are real; a short tile repeats row 0.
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

struct FindNearest<'a, T, R, F> {
    centres: &'a Centres<T>,
    points: &'a Points<T>,
    rows: R,
    found: F,
}

impl<T: Real, R: Iterator<Item = usize>, F: FnMut(usize, Nearest<T>)> WithSimd for FindNearest<'_, T, R, F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let infinity = T::splat(simd, T::INFINITY);
        let vectors = T::vectors::<S>(&self.centres.values).chunks_exact(self.points.dims);
        let numbers = T::vectors::<S>(&self.centres.numbers);
        while let (tile, len @ 1..) = next_tile(&mut self.rows) {
            // Each lane keeps the best two of the centres that pass through it.
            let (mut best, mut second, mut number) = ([infinity; TILE], [infinity; TILE], [infinity; TILE]);
            for (centres, &numbers) in vectors.clone().zip(numbers) {
                let distances = measure(simd, self.points, &tile, centres);
                for i in 0..TILE {
                    let lower = T::min(simd, best[i], distances[i]);
                    second[i] = T::min(simd, second[i], T::max(simd, best[i], distances[i]));
                    number[i] = T::if_equal(simd, lower, best[i], [number[i], numbers]);
                    best[i] = lower;
                }
            }
            for i in 0..len.min(TILE) {
                let least = T::least(simd, best[i]);
                let centre = T::least(simd, T::if_equal(simd, best[i], T::splat(simd, least), [number[i], infinity]));
                let next = T::least(simd, T::if_equal(simd, number[i], T::splat(simd, centre), [second[i], best[i]]));
                (self.found)(tile[i], Nearest { centre: centre.to_f64() as u32, best: least, second: next });
            }
        }
    }
}

struct MeasureAll<'a, T> {
    centres: &'a Centres<T>,
    points: &'a Points<T>,
    rows: std::ops::Range<usize>,
    out: &'a mut [T],
}

impl<T: Real> WithSimd for MeasureAll<'_, T> {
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
