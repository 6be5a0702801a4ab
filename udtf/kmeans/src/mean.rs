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

/// The mean of each of `groups` groups.
pub fn group_means(values: &[f64], labels: &[u32], groups: usize) -> Vec<f64> {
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
    let own = (magnitude.to_bits() >> 52) as i32 - 1023;
    f64::from_bits(((exponent - own).clamp(-1022, 1023) as i64 + 1023).cast_unsigned() << 52)
}

struct FixedSum {
    scale: f64,
    total: i128,
    count: i128,
}

impl FixedSum {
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

    /// Rounds once where it can, so that groups with equal means compare equal.
    fn mean(&self) -> f64 {
        match self.count {
            0 => 0.0,
            n if self.total % n == 0 => (self.total / n) as f64 / self.scale,
            n => self.total as f64 / n as f64 / self.scale,
        }
    }
}
