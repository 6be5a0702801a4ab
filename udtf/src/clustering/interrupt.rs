//! A way to stop linfa, which has none of its own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use linfa_nn::distance::{Distance, L2Dist};
use ndarray::{ArrayView, Dimension};
use tarn_common::Result;
use tarn_common::threads::cancelled;

use crate::Partition;

/// The Euclidean distance. Once the call is cancelled it unwinds, up to [`interruptible`].
#[derive(Clone)]
pub struct Euclidean<'a>(&'a Partition);

/// What [`Euclidean`] unwinds with.
struct Interrupted;

/// Runs `work`, which gives linfa the distance to use.
pub fn interruptible<T>(
    partition: &Partition,
    work: impl FnOnce(Euclidean) -> Result<T>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(|| work(Euclidean(partition)))) {
        Ok(result) => result,
        Err(payload) if payload.is::<Interrupted>() => Err(cancelled()),
        Err(panic) => resume_unwind(panic),
    }
}

impl Distance<f64> for Euclidean<'_> {
    fn distance<D: Dimension>(&self, a: ArrayView<f64, D>, b: ArrayView<f64, D>) -> f64 {
        self.rdistance(a, b).sqrt()
    }

    fn rdistance<D: Dimension>(&self, a: ArrayView<f64, D>, b: ArrayView<f64, D>) -> f64 {
        if self.0.is_cancelled() {
            // Unlike a panic, this prints nothing.
            resume_unwind(Box::new(Interrupted));
        }
        L2Dist.rdistance(a, b)
    }

    fn rdist_to_dist(&self, squared: f64) -> f64 {
        squared.sqrt()
    }

    fn dist_to_rdist(&self, distance: f64) -> f64 {
        distance * distance
    }
}
