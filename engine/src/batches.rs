//! A statement's result, on its way from the engine's threads to the caller's.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tarn_common::{Outcome, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::Engine;

/// What running a statement gives.
pub(crate) enum Reply {
    Done(String),
    Rows(SendableRecordBatchStream),
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done(status) => Self::Done(status),
            Outcome::Rows(rows) => {
                Self::Rows(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), stream::iter([Ok(rows)]))))
            }
        }
    }
}

/// The rows of a statement, as a [`Stream`] of Arrow batches. Dropping it cancels the query.
pub struct Batches {
    schema: SchemaRef,
    status: Option<String>,
    running: Option<(mpsc::Receiver<RecordBatch>, Task<()>)>,
    _engine: Engine,
}

/// A task that ends when this is dropped, and whose panic is an error.
struct Task<T>(JoinHandle<Result<T>>);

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

impl Batches {
    pub(crate) async fn start(engine: &Engine, statement: BoxFuture<'static, Result<Reply>>) -> Result<Self> {
        let mut rows = match Task(engine.0.handle.spawn(statement)).await? {
            Reply::Done(status) => {
                return Ok(Self {
                    schema: Arc::new(Schema::empty()),
                    status: Some(status),
                    running: None,
                    _engine: engine.clone(),
                });
            }
            Reply::Rows(rows) => rows,
        };
        let (schema, (sender, receiver)) = (rows.schema(), mpsc::channel(2));
        let task = Task(engine.0.handle.spawn(async move {
            while let Some(batch) = rows.next().await {
                if sender.send(batch?).await.is_err() {
                    break;
                }
            }
            Ok(())
        }));
        Ok(Self { schema, status: None, running: Some((receiver, task)), _engine: engine.clone() })
    }

    /// The columns. A statement that returns no rows has none.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// What a statement that returns no rows did, such as `created table main.default.t`.
    pub fn status(&self) -> Option<&str> {
        self.status.as_deref()
    }

    /// Reads all batches.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }
}

impl Stream for Batches {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let Some((receiver, task)) = &mut self.running else { return Poll::Ready(None) };
        if let Some(batch) = std::task::ready!(receiver.poll_recv(context)) {
            return Poll::Ready(Some(Ok(batch)));
        }
        // Only the task knows whether the rows ended or broke off.
        let ended = std::task::ready!(task.poll_unpin(context));
        self.running = None;
        Poll::Ready(ended.err().map(Err))
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Batches").field("schema", &self.schema).field("status", &self.status).finish_non_exhaustive()
    }
}
