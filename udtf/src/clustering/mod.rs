//! The built-in clustering functions.

mod k_means;
mod numbers;

pub use k_means::KMeans;
