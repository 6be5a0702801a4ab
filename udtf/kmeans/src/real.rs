//! Single and double precision, behind one trait with the vector operations that distances need.

use std::ops::{AddAssign, Mul, Sub, SubAssign};

use pulp::Simd;

/// A precision to search in.
pub trait Real:
    Copy
    + Default
    + Send
    + Sync
    + PartialOrd
    + AddAssign
    + SubAssign
    + Mul<Output = Self>
    + Sub<Output = Self>
    + 'static
{
    /// Coordinates are scaled to about `2^RANGE`, so that sums of their squares stay finite.
    const RANGE: i32;
    /// The least error, as a share of the points' squared norms, that this precision resolves. It
    /// is 0 for double precision, which has nothing finer to fall back on.
    const RESOLUTION: f64;
    const INFINITY: Self;
    /// A SIMD register of these numbers. Each number in it is called a lane.
    type Vector<S: Simd>: Copy;

    fn from_f64(x: f64) -> Self;
    fn to_f64(self) -> f64;
    fn sqrt(self) -> Self;
    /// Views numbers as whole vectors, leaving out any that are left over.
    fn vectors<S: Simd>(values: &[Self]) -> &[Self::Vector<S>];
    fn vectors_mut<S: Simd>(values: &mut [Self]) -> &mut [Self::Vector<S>];
    /// A vector with `x` in every lane.
    fn splat<S: Simd>(simd: S, x: Self) -> Self::Vector<S>;
    /// `sum + (a - b)²`
    fn add_square<S: Simd>(
        simd: S,
        sum: Self::Vector<S>,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
    ) -> Self::Vector<S>;
    fn min<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn max<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `pair[0]` in the lanes where `a == b`, else `pair[1]`.
    fn if_equal<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        pair: [Self::Vector<S>; 2],
    ) -> Self::Vector<S>;
    /// The least of the lanes of `a`.
    fn least<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
    /// The sum of the lanes of `a`.
    fn total<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
}

/// Implements [`Real`] for a float type, given its constants and the names of pulp's operations on
/// it.
macro_rules! real {
    ($t:ty, $range:expr, $resolution:expr, $vector:ident, $view:ident, $view_mut:ident,
     $splat:ident, $sub:ident, $mul_add:ident, $min:ident, $max:ident, $equal:ident,
     $select:ident, $least:ident, $total:ident) => {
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
            fn add_square<S: Simd>(
                simd: S,
                sum: S::$vector,
                a: S::$vector,
                b: S::$vector,
            ) -> S::$vector {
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
            fn if_equal<S: Simd>(
                simd: S,
                a: S::$vector,
                b: S::$vector,
                pair: [S::$vector; 2],
            ) -> S::$vector {
                simd.$select(simd.$equal(a, b), pair[0], pair[1])
            }
            #[inline(always)]
            fn least<S: Simd>(simd: S, a: S::$vector) -> Self {
                simd.$least(a)
            }
            #[inline(always)]
            fn total<S: Simd>(simd: S, a: S::$vector) -> Self {
                simd.$total(a)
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
    reduce_min_f32s,
    reduce_sum_f32s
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
    reduce_min_f64s,
    reduce_sum_f64s
);
