//! A task on the engine's threads that its owner can cancel.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use tarn_common::Result;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tracing::Instrument;

/// A spawned task that is cancelled when this is dropped. Awaiting it turns a panic into an error.
pub struct Task<T>(JoinHandle<Result<T>>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        self.0.poll_unpin(context).map(|joined| joined?)
    }
}

impl<T: Send + 'static> Task<T> {
    /// Starts `work` in the current span.
    pub fn spawn(runtime: &Handle, work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(runtime.spawn(work.in_current_span()))
    }
}
