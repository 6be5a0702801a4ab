//! The list of aggregates. To add one, write its file and add it here.

mod avg;
mod count;
mod count_distinct;
mod first_last;
mod first_last_n;
mod min_max;
mod percentile;
mod sum;
mod variance;

pub use self::first_last::LAST;
pub use self::min_max::{MAX, MIN};
use crate::aggregates::function::AggregateFunction;

/// In the order in which help and errors list them.
pub const FUNCTIONS: &[&dyn AggregateFunction] = &[
    &count::Count,
    &sum::Sum,
    &avg::Avg,
    &min_max::MIN,
    &min_max::MAX,
    &variance::STDDEV_POP,
    &variance::STDDEV_SAMP,
    &variance::VAR_POP,
    &variance::VAR_SAMP,
    &first_last::FIRST,
    &first_last::LAST,
    &first_last_n::FIRST_N,
    &first_last_n::LAST_N,
    &first_last_n::FIRST_DISTINCT,
    &first_last_n::LAST_DISTINCT,
    &count_distinct::CountDistinct,
    &percentile::Percentile,
];
