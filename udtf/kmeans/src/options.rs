//! What a caller can ask for.

/// What to look for, and how hard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KMeansOptions {
    /// The number of clusters. It is raised to 1, or lowered to the number of distinct rows, if it
    /// is outside those limits.
    pub k: usize,
    /// Whether each column is first divided by its standard deviation.
    pub standardize: bool,
    /// The least number of restarts. The search adds as many as pay.
    pub restarts: Option<usize>,
    /// The most iterations of one run of Lloyd's algorithm.
    pub max_iterations: usize,
    /// Decides every random choice.
    pub seed: u64,
}

impl KMeansOptions {
    /// `k` clusters, with restarts of at most 300 iterations.
    pub fn new(k: usize) -> Self {
        Self {
            k,
            standardize: false,
            restarts: None,
            max_iterations: 300,
            seed: 42,
        }
    }
}

/// A cancellation check, called between steps. The work ends with
/// [`Error::Stopped`](crate::Error::Stopped) once it returns true.
pub type Stop<'a> = &'a (dyn Fn() -> bool + Sync);
