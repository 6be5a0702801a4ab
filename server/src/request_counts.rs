//! Counts and times of the requests so far.

use std::collections::BTreeMap;
use std::sync::Mutex;

/// The upper bounds of the buckets, in seconds.
pub const BOUNDS: [f64; 11] = [
    0.0001,
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.01,
    0.05,
    0.25,
    1.0,
    10.0,
    f64::INFINITY,
];

/// The metrics of each route, keyed by its pattern, so that no name or id from a request shows.
#[derive(Default)]
pub struct Metrics(pub Mutex<BTreeMap<String, RouteMetrics>>);

/// The counts and times of the requests to one route.
#[derive(Default, Clone)]
pub struct RouteMetrics {
    /// How many responses had each status.
    pub statuses: BTreeMap<u16, u64>,
    /// How many requests took at most each of [`BOUNDS`].
    pub buckets: [u64; BOUNDS.len()],
    /// The total time of the requests.
    pub seconds: f64,
}
