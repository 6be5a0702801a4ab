//! What each aggregate keeps of the events that it has seen.

/// A summary of consecutive events. Merging is associative, so events may be grouped in any way.
pub trait State: Copy {
    /// The summary of no events.
    const EMPTY: Self;

    /// The summary of these events followed by the `later` ones.
    fn merge(self, later: Self) -> Self;
}

/// A sum of floats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FloatSum(pub f64);

impl State for FloatSum {
    const EMPTY: Self = Self(0.0);

    #[inline]
    fn merge(self, later: Self) -> Self {
        Self(self.0 + later.0)
    }
}

/// A sum of integers or decimals. Only the total can overflow, never a step toward it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExactSum {
    /// The total, less `wraps` times 2^128.
    low: i128,
    /// How often the sum has wrapped upward, less how often downward.
    wraps: i64,
}

impl ExactSum {
    /// The sum of one term.
    #[inline]
    pub fn new(term: i128) -> Self {
        Self {
            low: term,
            wraps: 0,
        }
    }

    /// The total, if it fits.
    pub fn total(self) -> Option<i128> {
        (self.wraps == 0).then_some(self.low)
    }

    /// The total, rounded.
    pub fn to_f64(self) -> f64 {
        self.low as f64 + self.wraps as f64 * u128::MAX as f64
    }
}

impl State for ExactSum {
    const EMPTY: Self = Self { low: 0, wraps: 0 };

    #[inline]
    fn merge(self, later: Self) -> Self {
        let (low, wrapped) = self.low.overflowing_add(later.low);

        // An addition can only wrap in the direction of the term's sign.
        let wrap = if wrapped {
            later.low.signum() as i64
        } else {
            0
        };
        Self {
            low,
            wraps: self.wraps + later.wraps + wrap,
        }
    }
}

/// A count, a mean and the squared deviations from it, merged by Chan's formula.
///
/// The mean is kept as an offset from one of the values. Nearby values subtract exactly, so a
/// large mean costs the variance no digits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Moments {
    count: f64,
    /// The first value.
    origin: f64,
    /// The mean, less `origin`.
    mean: f64,
    /// The sum of the squared deviations from the mean.
    squares: f64,
}

impl Moments {
    /// The one value `x`.
    #[inline]
    pub fn of_float(x: f64) -> Self {
        Self {
            count: 1.0,
            origin: x,
            mean: 0.0,
            squares: if x.is_finite() { 0.0 } else { f64::NAN },
        }
    }

    /// The one value `x`. The low digits that a float has no room for are kept in the offset.
    #[inline]
    pub fn of_integer(x: i128) -> Self {
        let origin = x as f64;
        Self {
            count: 1.0,
            origin,
            mean: (x - origin as i128) as f64,
            squares: 0.0,
        }
    }

    /// The variance of a sample or of a population, if there are enough values for it.
    pub fn variance(self, of_sample: bool) -> Option<f64> {
        let degrees = self.count - f64::from(u8::from(of_sample));
        (degrees > 0.0).then(|| self.squares / degrees)
    }
}

impl State for Moments {
    const EMPTY: Self = Self {
        count: 0.0,
        origin: 0.0,
        mean: 0.0,
        squares: 0.0,
    };

    #[inline]
    fn merge(self, later: Self) -> Self {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let count = self.count + later.count;

        // `gap` is the distance between the two means. The joint mean moves across it by the later
        // part's share of the count, and the gap itself adds to the squared deviations.
        let gap = (later.origin - self.origin) + (later.mean - self.mean);
        let share = later.count / count;
        let squares = self.squares + later.squares + gap * gap * (self.count * share);
        Self {
            count,
            origin: self.origin,
            mean: self.mean + gap * share,
            squares,
        }
    }
}

/// The event of the greatest rank. It serves `max` of any ordered type, and `min` with the ranks
/// complemented.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Greatest {
    rank: i64,
    /// Where that event is; meaningless for no events.
    pub position: u32,
}

impl Greatest {
    /// The one event at `position`.
    #[inline]
    pub fn new(position: u32, rank: i64) -> Self {
        Self { rank, position }
    }
}

impl State for Greatest {
    const EMPTY: Self = Self {
        rank: i64::MIN,
        position: u32::MAX,
    };

    #[inline]
    fn merge(self, later: Self) -> Self {
        // On equal ranks the lower position wins, so that EMPTY never does.
        let later_wins = (later.rank > self.rank)
            | ((later.rank == self.rank) & (later.position < self.position));
        std::hint::select_unpredictable(later_wins, later, self)
    }
}

/// The greatest rank, without its position. It is quicker than [`Greatest`], and serves the types
/// whose value can be recovered from its rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TopRank(pub i64);

impl State for TopRank {
    const EMPTY: Self = Self(i64::MIN);

    #[inline]
    fn merge(self, later: Self) -> Self {
        Self(self.0.max(later.0))
    }
}

/// The inverse of [`float_rank`].
#[inline]
pub fn ranked_float(rank: i64) -> f64 {
    if rank == i64::MAX {
        f64::NAN
    } else {
        f64::from_bits((rank ^ ((rank >> 63) & i64::MAX)).cast_unsigned())
    }
}

/// An integer that orders as `x` does, with every NaN above infinity.
#[inline]
pub fn float_rank(x: f64) -> i64 {
    let bits = x.to_bits().cast_signed();
    if x.is_nan() {
        i64::MAX
    } else {
        // The bits of a positive float already order as it does. Those of a negative one order
        // backwards, so all but its sign bit are flipped.
        bits ^ ((bits >> 63) & i64::MAX)
    }
}

impl From<f64> for FloatSum {
    #[inline]
    fn from(x: f64) -> Self {
        Self(x)
    }
}

impl From<i128> for ExactSum {
    #[inline]
    fn from(x: i128) -> Self {
        Self::new(x)
    }
}

impl From<f64> for Moments {
    #[inline]
    fn from(x: f64) -> Self {
        Self::of_float(x)
    }
}

impl From<i128> for Moments {
    #[inline]
    fn from(x: i128) -> Self {
        Self::of_integer(x)
    }
}
