//! A statement's result, on its way from the engine's threads to the caller's.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tarn_common::settings::{CancelOnDrop, Cancellation, Settings};
use tarn_common::{Error, Outcome, Result};
use tarn_dialect::syntax::Parameters;
use tokio::sync::mpsc;
use tracing::Instrument;

use super::attempts::{Attempt, run_attempts};
use super::statement_log::StatementLog;
use crate::execution::Task;
use crate::statement;
use crate::warehouse::{Connection, Context, Warehouse};

/// The rows of a statement, as a [`Stream`] of Arrow batches. Dropping it cancels the query.
pub struct Batches {
    schema: SchemaRef,
    status: Option<String>,
    /// The channel of batches and the task that fills it. It is `None` once the rows have ended,
    /// and for a statement without rows.
    running: Option<(mpsc::Receiver<RecordBatch>, Task<()>)>,
    /// Stops the query's computations, which dropping the task does not.
    _cancel: Option<CancelOnDrop>,
    /// Keeps the engine's threads running.
    _warehouse: Arc<Warehouse>,
}

/// The state of a statement at the point where `Session::sql` returns.
enum Reply {
    /// The statement has finished, with this status.
    Done(String),
    /// The statement has rows, which are produced as the stream is read.
    Rows(SendableRecordBatchStream, Cancellation),
}

/// Runs a statement to its end, except that a query is only planned and started.
async fn start_statement(context: &Context, text: &str, parameters: &Parameters) -> Result<Reply> {
    let state = &context.state;
    let settings = Settings::of(state.config_options());
    let statement = text.to_owned();
    let explain = move |error: Error| settings.text_columns.explain(error, &statement);

    let rows: SendableRecordBatchStream = match statement::run(context, text, parameters)
        .await
        .map_err(&explain)?
    {
        Outcome::Done(status) => return Ok(Reply::Done(status)),
        Outcome::Rows(rows) => Box::pin(RecordBatchStreamAdapter::new(
            rows.schema(),
            stream::iter([Ok(rows)]),
        )),
        Outcome::Query(plan) => {
            let operators = state.create_physical_plan(&plan).await;
            let operators = operators.map_err(|error| explain(error.into()))?;
            let rows = execute_stream(operators, state.task_ctx())?;
            let schema = rows.schema();
            let rows = rows.map_err(move |error| explain(error.into()).into());
            Box::pin(RecordBatchStreamAdapter::new(schema, rows))
        }
    };
    Ok(Reply::Rows(rows, settings.cancellation))
}

impl Batches {
    /// Runs one statement. The future is boxed, because otherwise every crate that calls
    /// `Session::sql` would compile the engine again.
    pub(super) fn of_statement(
        session: &Connection,
        text: &str,
        parameters: Parameters,
    ) -> BoxFuture<'static, Result<Self>> {
        let log = StatementLog::begin(session, text);
        let span = log.span.clone();

        // Every attempt's future needs the text and the parameters, so they are shared.
        let session = session.clone();
        let input = Arc::new((text.to_owned(), parameters));
        let attempt: Attempt<Reply> = Box::new(move |context| {
            let input = Arc::clone(&input);
            Box::pin(async move {
                let (text, parameters) = &*input;
                start_statement(context, text, parameters).await
            })
        });

        // A statement with rows takes its log along, and ends when they do. Any other ends here.
        let run = async move {
            let warehouse = Arc::clone(&session.warehouse);
            let status = match run_attempts(session, attempt).await {
                Ok(Reply::Rows(rows, cancellation)) => {
                    return Ok(Self::of_rows(warehouse, rows, cancellation.on_drop(), log));
                }
                Ok(Reply::Done(status)) => Ok(status),
                Err(error) => Err(error),
            };
            log.finish(&status);
            Ok(Self {
                schema: Arc::new(Schema::empty()),
                status: Some(status?),
                running: None,
                _cancel: None,
                _warehouse: warehouse,
            })
        };
        Box::pin(run.instrument(span))
    }

    /// Reads `rows` on the engine's threads, at most two batches ahead of the caller.
    fn of_rows(
        warehouse: Arc<Warehouse>,
        mut rows: SendableRecordBatchStream,
        cancel: CancelOnDrop,
        log: StatementLog,
    ) -> Self {
        let schema = rows.schema();
        let (sender, receiver) = mpsc::channel(2);
        let task = Task::spawn(&warehouse.handle, async move {
            let ended = loop {
                match rows.next().await {
                    Some(Ok(batch)) => {
                        if sender.send(batch).await.is_err() {
                            // The caller has gone.
                            return Ok(());
                        }
                    }
                    Some(Err(error)) => break Err(error.into()),
                    None => break Ok(()),
                }
            };
            log.finish(&ended);
            ended
        });
        Self {
            schema,
            status: None,
            running: Some((receiver, task)),
            _cancel: Some(cancel),
            _warehouse: warehouse,
        }
    }

    /// The columns of the result. A statement that returns no rows has none.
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

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut task::Context,
    ) -> Poll<Option<Self::Item>> {
        let Some((receiver, task)) = &mut self.running else {
            return Poll::Ready(None);
        };
        if let Some(batch) = ready!(receiver.poll_recv(context)) {
            return Poll::Ready(Some(Ok(batch)));
        }

        // The channel is closed. Only the task knows whether the rows ended or failed.
        let ended = ready!(task.poll_unpin(context));
        self.running = None;
        Poll::Ready(ended.err().map(Err))
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batches")
            .field("schema", &self.schema)
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}
