//! Means that do not depend on the order of their terms.
//!
//! Terms are added as integers, in units of 2^-61 of the largest one, and integer addition is
//! associative.

/// The mean of finite values, the same to the last bit in any order; 0 if there are none.
pub fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let mut sum = FixedSum::new(values.clone().fold(0.0, |largest, x| x.abs().max(largest)));
    values.for_each(|x| sum.add(x));
    sum.mean()
}

/// The mean of the values in each of `groups` groups. `labels` has the group of each value.
pub fn group_means(values: &[f64], labels: &[u32], groups: usize) -> Vec<f64> {
    // One pass finds each group's largest magnitude, which sets its unit. A second one sums.
    let mut largest = vec![0.0_f64; groups];
    for (x, &label) in values.iter().zip(labels) {
        if x.abs() > largest[label as usize] {
            largest[label as usize] = x.abs();
        }
    }
    let mut sums: Vec<_> = largest.into_iter().map(FixedSum::new).collect();
    for (&x, &label) in values.iter().zip(labels) {
        sums[label as usize].add(x);
    }
    sums.iter().map(FixedSum::mean).collect()
}

/// The power of two that brings `magnitude` to about `2^exponent`. Scaling by it is exact.
pub fn scale_to(magnitude: f64, exponent: i32) -> f64 {
    // A double's exponent is in the bits above its 52 of fraction, with a bias of 1023.
    let current_exponent = (magnitude.to_bits() >> 52) as i32 - 1023;
    f64::from_bits(
        ((exponent - current_exponent).clamp(-1022, 1023) as i64 + 1023).cast_unsigned() << 52,
    )
}

/// A sum in fixed point.
struct FixedSum {
    /// What a term is multiplied by before it is cut to an integer.
    scale: f64,
    total: i128,
    count: i128,
}

impl FixedSum {
    /// An empty sum, for terms of at most the magnitude `largest`.
    fn new(largest: f64) -> Self {
        Self {
            scale: scale_to(largest, 61),
            total: 0,
            count: 0,
        }
    }

    fn add(&mut self, x: f64) {
        self.total += i128::from((x * self.scale) as i64);
        self.count += 1;
    }

    /// The mean. An exact division is done in integers, which rounds only once, so that groups with
    /// equal means compare equal.
    fn mean(&self) -> f64 {
        match self.count {
            0 => 0.0,
            n if self.total % n == 0 => (self.total / n) as f64 / self.scale,
            n => self.total as f64 / n as f64 / self.scale,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_does_not_lose_a_small_term_between_large_ones() {
        // As floats, 1e16 + 1.0 is 1e16 again.
        assert_eq!(mean([1e16, 1.0, -1e16, 1.0].into_iter()), 0.5);
        assert_eq!(mean([1.0, 1.0, 1e16, -1e16].into_iter()), 0.5);
    }
}
