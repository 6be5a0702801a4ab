//! Long computations, kept off the async threads and ended when their reader goes away.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::execution::TaskContext;
use tokio::sync::oneshot;

use crate::limits::STACK_BYTES;
use crate::{Error, ErrorKind, Result};

/// The threads that kernels run on. Put one in a session's config as an extension; without it,
/// they use rayon's global pool.
#[derive(Debug)]
pub struct Threads(pub rayon::ThreadPool);

/// Runs `work` so that its parallel iterators use the session's [`Threads`]. Blocks.
pub fn in_parallel<T: Send>(context: &TaskContext, work: impl FnOnce() -> T + Send) -> T {
    match context.session_config().get_extension::<Threads>() {
        Some(threads) => threads.0.install(work),
        None => work(),
    }
}

/// Starts `work` on a thread of its own, and turns a panic into an error.
///
/// Tokio's blocking pool would not do: it is bounded, and work that waits there for input can
/// starve the file reads that produce the input.
pub fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, receiver) = oneshot::channel();
    let started = std::thread::Builder::new()
        .name("tarn-compute".into())
        .stack_size(STACK_BYTES)
        .spawn(move || {
            deliver(work, sender);
        });
    async move {
        started.map_err(|error| {
            Error::of_kind(
                ErrorKind::Resources,
                format!("cannot start a thread: {error}"),
            )
        })?;
        receiver.await.map_err(|_| cancelled())?
    }
}

/// Starts `work`, which must not wait for anything, on the session's [`Threads`].
pub fn on_pool<T: Send + 'static, W>(
    context: &TaskContext,
    work: W,
) -> impl Future<Output = Result<T>> + use<T, W>
where
    W: FnOnce() -> Result<T> + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    match context.session_config().get_extension::<Threads>() {
        Some(threads) => threads.0.spawn(|| deliver(work, sender)),
        None => rayon::spawn(|| deliver(work, sender)),
    }
    async { receiver.await.map_err(|_| cancelled())? }
}

/// Runs `work` and sends its result, with a panic turned into an error.
fn deliver<T>(work: impl FnOnce() -> Result<T>, sender: oneshot::Sender<Result<T>>) {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<&str>()
            .copied()
            .or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::of_kind(
            ErrorKind::Internal,
            format!("internal error: {}", text.unwrap_or("a panic")),
        ))
    });

    // The send fails only if the caller has stopped waiting.
    let _ = sender.send(result);
}

/// Locks `mutex`, even if a thread panicked while holding it. That panic has already failed its own
/// statement.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error that ends a computation whose result nobody is waiting for.
pub fn cancelled() -> Error {
    Error::new("the query was cancelled")
}
