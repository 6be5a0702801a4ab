//! Counts and times of the requests so far.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::app::State;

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

/// By route, as it is declared. So no name or id of a request shows.
#[derive(Default)]
pub struct Metrics(pub Mutex<BTreeMap<String, Route>>);

#[derive(Default, Clone)]
pub struct Route {
    pub statuses: BTreeMap<u16, u64>,
    pub buckets: [u64; BOUNDS.len()],
    pub seconds: f64,
}
