//! Distances from coordinates that are rounded to a few bits. They take a quarter of the time of exact
//! ones, and are good enough to make a shortlist.

use crate::points::Points;
use crate::real::Real;

/// The coordinates of one centre or point in a 32-bit lane.
const QUAD: usize = 4;
/// The centres in one vector, and in the two vectors of a tile.
const LANES: usize = 8;
const GROUP: usize = 2 * LANES;
/// The points of a tile.
const TILE: usize = 4;
/// A centre's coordinates are rounded to this many steps on each side of zero, and a point's to half.
const STEPS: f32 = 31.0;
/// What is added to a point's steps, since the instruction takes one side without a sign.
const OFFSET: f32 = 15.5;
/// A bound lies this many standard deviations of the rounding error below the estimate, or more.
const DEVIATIONS: f32 = 3.5;

/// For each quad of dimensions, the two vectors of a group of centres.
type Quads = [[[i8; QUAD]; LANES]; 2];

/// Rounded centres. Each list has an entry for every centre, and spare ones up to a whole group.
pub struct CoarseCentres {
    kernel: kernel::Kernel,
    quads: usize,
    /// By group, and then by quad.
    steps: Vec<Quads>,
    /// The size of a step.
    scales: Vec<f32>,
    /// What [`OFFSET`] adds to a dot product.
    offsets: Vec<f32>,
    norms: Vec<f32>,
}

/// The largest magnitude among `values`, and their norm.
#[inline(always)]
fn reach_and_norm<T: Real>(values: &[T]) -> (f32, f32) {
    let mut reach = [0.0_f32; LANES];
    let mut squares = [0.0_f32; LANES];
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut padded = [T::default(); LANES];
    padded[..rest.len()].copy_from_slice(rest);
    for group in groups.iter().chain([&padded]) {
        for lane in 0..LANES {
            let x = (group[lane].to_f64() as f32).abs();
            reach[lane] = if x > reach[lane] { x } else { reach[lane] };
            squares[lane] += x * x;
        }
    }
    (
        reach.into_iter().fold(1e-30, f32::max),
        squares.iter().sum::<f32>().sqrt(),
    )
}

/// The nearest integer to a small `x`, modulo 256. Adding 1.5 times 2^23 leaves it in the low bits.
#[inline(always)]
fn rounded(x: f32) -> u8 {
    (x + 12_582_912.0).to_bits() as u8
}

impl CoarseCentres {
    /// Rounds the row-major `centres`. Returns `None` if they need double precision, or the CPU lacks
    /// the instruction.
    #[inline(always)]
    pub fn new<T: Real>(centres: &[T], dims: usize) -> Option<Self> {
        let is_single = size_of::<T>() == size_of::<f32>();
        let kernel = kernel::Kernel::new().filter(|_| is_single)?;
        let quads = dims.div_ceil(QUAD);
        let width = (centres.len() / dims).next_multiple_of(GROUP);
        let mut all = Self {
            kernel,
            quads,
            steps: vec![Quads::default(); width / GROUP * quads],
            scales: vec![0.0; width],
            offsets: vec![0.0; width],
            norms: vec![0.0; width],
        };
        let mut steps = vec![[0; QUAD]; quads];
        for (number, centre) in centres.chunks_exact(dims).enumerate() {
            let (reach, norm) = reach_and_norm(centre);
            for (step, x) in steps.as_flattened_mut().iter_mut().zip(centre) {
                *step = rounded(x.to_f64() as f32 * (STEPS / reach)).cast_signed();
            }
            for (vectors, &quad) in all.steps[number / GROUP * quads..].iter_mut().zip(&steps) {
                vectors[number % GROUP / LANES][number % LANES] = quad;
            }
            let sum: i32 = steps
                .as_flattened()
                .iter()
                .map(|&step| i32::from(step))
                .sum();
            all.scales[number] = reach / STEPS;
            all.offsets[number] = OFFSET * sum as f32;
            all.norms[number] = norm;
        }
        Some(all)
    }

    /// Calls `found` with each of `rows` and a number for each centre that their squared distance is
    /// almost surely above.
    #[inline(always)]
    pub fn lower_bounds<T: Real>(
        &self,
        points: &Points<T>,
        rows: &[usize],
        mut found: impl FnMut(usize, &mut [T]),
    ) {
        let width = self.scales.len();
        let mut steps = [(); TILE].map(|()| vec![[0; QUAD]; self.quads]);
        let mut dots = vec![0; TILE * width];
        let mut bounds = vec![T::default(); width];
        for tile in rows.chunks(TILE) {
            let mut sizes = [(0.0, 0.0); TILE];
            for ((&row, steps), size) in tile.iter().zip(&mut steps).zip(&mut sizes) {
                let (reach, norm) = reach_and_norm(points.row(row));
                for (step, x) in steps.as_flattened_mut().iter_mut().zip(points.row(row)) {
                    *step = rounded(x.to_f64() as f32 * (OFFSET / reach) + OFFSET);
                }
                *size = (reach / OFFSET, norm);
            }
            self.kernel.dot_products(&steps, &self.steps, &mut dots);

            // Rounding to a step of s errs by s / √12 in each coordinate, and the other vector's norm
            // multiplies that in the dot product.
            let margin = DEVIATIONS / 12_f32.sqrt();
            for ((&row, dots), (scale, norm)) in
                tile.iter().zip(dots.chunks_exact(width)).zip(sizes)
            {
                let centres = self.scales.iter().zip(&self.offsets).zip(&self.norms);
                for ((bound, &dot), ((step, offset), other)) in
                    bounds.iter_mut().zip(dots).zip(centres)
                {
                    let most = (dot as f32 - offset) * step * scale
                        + margin * (scale * other + step * norm);
                    *bound = T::from_f64((norm * norm + other * other - 2.0 * most).into());
                }
                found(row, &mut bounds);
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod kernel {
    use pulp::x86::V3;

    use super::{GROUP, LANES, QUAD, Quads, TILE};

    /// How many quads can be summed in 16 bits: each adds at most 2 × 31 × 31 to a lane.
    const QUADS_PER_SUM: usize = 16;

    /// AVX2, which multiplies 32 pairs of bytes at once.
    #[derive(Clone, Copy)]
    pub struct Kernel(V3);

    impl Kernel {
        pub fn new() -> Option<Self> {
            V3::try_new().map(Self)
        }

        /// Fills `dots` with a row for each of `points`, which has its product with each centre.
        pub fn dot_products(
            self,
            points: &[Vec<[u8; QUAD]>; TILE],
            centres: &[Quads],
            dots: &mut [i32],
        ) {
            self.0.vectorize(DotProducts {
                simd: self.0,
                points,
                centres,
                dots,
            });
        }
    }

    struct DotProducts<'a> {
        simd: V3,
        points: &'a [Vec<[u8; QUAD]>; TILE],
        centres: &'a [Quads],
        dots: &'a mut [i32],
    }

    impl pulp::NullaryFnOnce for DotProducts<'_> {
        type Output = ();

        #[inline(always)]
        fn call(self) {
            let Self {
                simd: V3 { avx, avx2, .. },
                points,
                centres,
                dots,
            } = self;
            let width = dots.len() / TILE;
            let zeros = [[avx._mm256_setzero_si256(); 2]; TILE];
            for (group, centres) in centres.chunks_exact(points[0].len()).enumerate() {
                let mut totals = zeros;
                for (part, centres) in centres.chunks(QUADS_PER_SUM).enumerate() {
                    let rows: [&[[u8; QUAD]]; TILE] = std::array::from_fn(|row| {
                        &points[row][part * QUADS_PER_SUM..][..centres.len()]
                    });
                    let mut sums = zeros;
                    for (quad, vectors) in centres.iter().enumerate() {
                        for row in 0..TILE {
                            let point = avx._mm256_set1_epi32(i32::from_le_bytes(rows[row][quad]));
                            for half in 0..2 {
                                let products =
                                    avx2._mm256_maddubs_epi16(point, pulp::cast(vectors[half]));
                                sums[row][half] = avx2._mm256_add_epi16(sums[row][half], products);
                            }
                        }
                    }
                    for (total, &sum) in totals
                        .as_flattened_mut()
                        .iter_mut()
                        .zip(sums.as_flattened())
                    {
                        let widened = avx2._mm256_madd_epi16(sum, avx._mm256_set1_epi16(1));
                        *total = avx2._mm256_add_epi32(*total, widened);
                    }
                }
                for (row, totals) in totals.into_iter().enumerate() {
                    let totals: [i32; 2 * LANES] = pulp::cast(totals);
                    dots[row * width + group * GROUP..][..GROUP].copy_from_slice(&totals);
                }
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod kernel {
    use super::{QUAD, Quads, TILE};

    /// Other CPUs have none, and measure exactly.
    #[derive(Clone, Copy)]
    pub enum Kernel {}

    impl Kernel {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn dot_products(self, _: &[Vec<[u8; QUAD]>; TILE], _: &[Quads], _: &mut [i32]) {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn a_bound_is_a_little_below_the_distance() {
        for dims in [32, 67, 300] {
            let mut random = Random::new(1, dims as u64);
            let mut values =
                |count| Vec::from_iter((0..count * dims).map(|_| random.unit() as f32 - 0.4));
            let points = Points {
                dims,
                values: values(9),
                weights: vec![1.0; 9],
            };
            let centres = values(21);
            let Some(coarse) = CoarseCentres::new(&centres, dims) else {
                return assert!(kernel::Kernel::new().is_none());
            };
            let mut seen = 0;
            coarse.lower_bounds(&points, &Vec::from_iter(0..9), |row, bounds| {
                for (centre, &bound) in centres.chunks(dims).zip(&*bounds) {
                    let exact =
                        points.distance(row, &Vec::from_iter(centre.iter().map(|&x| x.into())));
                    assert!(
                        (0.75 * exact..exact).contains(&bound.into()),
                        "{bound} for {exact}"
                    );
                    seen += 1;
                }
            });
            assert_eq!(seen, 9 * 21);
        }
    }
}
