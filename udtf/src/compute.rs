//! Long computations, kept off the async threads and ended when their reader goes away.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

/// The stack of any thread that walks a statement or a plan. Only the part in use takes memory.
pub const STACK_BYTES: usize = 128 << 20;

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
    let started = std::thread::Builder::new().name("tarn-compute".into()).stack_size(STACK_BYTES).spawn(move || {
        deliver(work, sender);
    });
    async move {
        started.map_err(|error| Error::of_kind(ErrorKind::Resources, format!("cannot start a thread: {error}")))?;
        receiver.await.map_err(|_| cancelled())?
    }
}

/// Starts `work`, which must not wait for anything, on the session's [`Threads`].
pub fn on_pool<T: Send + 'static, W>(context: &TaskContext, work: W) -> impl Future<Output = Result<T>> + use<T, W>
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

fn deliver<T>(work: impl FnOnce() -> Result<T>, sender: oneshot::Sender<Result<T>>) {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::of_kind(ErrorKind::Internal, format!("internal error: {}", text.unwrap_or("a panic"))))
    });
    // Nobody may be waiting any more.
    let _ = sender.send(result);
}

/// Locks `mutex`, even if a thread has panicked with it. That panic has failed its own statement.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The most that the statements of `context` may hold together.
pub fn memory_limit(context: &TaskContext) -> usize {
    if let MemoryLimit::Finite(limit) = context.memory_pool().memory_limit() { limit } else { usize::MAX }
}

/// What work ends with when its reader has gone.
pub fn cancelled() -> Error {
    Error::new("the query was cancelled")
}

/// About how much memory the rows of `batch` take, leaving out what it shares with other slices.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    let bytes =
        |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size());
    batch.columns().iter().map(bytes).sum()
}

/// Lets go of the text that views share with rows that are not in the batch.
pub fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(|column| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => Arc::clone(column),
    });
    with_columns(rows.schema(), columns.collect(), rows.num_rows())
}

/// A batch that keeps its number of rows even if it has no columns.
pub fn with_columns(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// Shares a value between copies of a plan node, which are equal when they share the same one.
#[derive(Debug)]
pub struct Shared<T>(pub Arc<T>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Arc::as_ptr(&self.0).partial_cmp(&Arc::as_ptr(&other.0))
    }
}

impl<T> std::hash::Hash for Shared<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
