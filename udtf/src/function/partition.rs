//! A bound call: the code that a table function runs, and the partition that the code works on.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat_batches, partition};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::utils::get_row_at_idx;
use datafusion::common::{DFSchemaRef, Result as DfResult, ScalarValue, human_readable_size};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::BaselineMetrics;
use tarn_common::batch::batch_bytes;
use tarn_common::threads::{cancelled, in_parallel};
use tarn_common::{Error, ErrorKind, Result};
use tokio::sync::mpsc::{Receiver, Sender};

use super::layout::Layout;
use super::{Arguments, Origin};

/// Results smaller than this many rows are gathered before they are passed on.
const SMALL_BATCH: usize = 1024;

/// A table function's view of one partition of its table argument, which has at least one row. The
/// function reads the rows from it, and emits its results to it.
pub struct Partition {
    call: Arc<BoundCall>,
    context: Arc<TaskContext>,
    /// `None` once the input has ended.
    input: Option<Receiver<DfResult<Option<RecordBatch>>>>,
    /// The rows that have arrived, cut into runs of one key. A run is marked true while it starts a
    /// partition that has not been entered yet.
    runs: VecDeque<(RecordBatch, bool)>,
    /// The key of the last row received, to tell whether the next batch continues its partition.
    last_key: Option<Vec<ScalarValue>>,
    output: Sender<DfResult<RecordBatch>>,
    /// Results that have been emitted and not yet passed on.
    gathered: Vec<RecordBatch>,
    gathered_rows: usize,
    memory: MemoryReservation,
    metrics: BaselineMetrics,
    /// How long the current partition has waited for its input or for the reader.
    waited: Duration,
}

impl Partition {
    /// The next rows, in the order that the call asked for; `None` after the last.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.receive()?;

        // A run that starts the next partition stays in the queue.
        Ok(self
            .runs
            .pop_front_if(|(_, starts)| !*starts)
            .map(|(rows, _)| rows))
    }

    /// All remaining rows, counted against the memory limit.
    pub fn collect_batches(&mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        while let Some(batch) = self.next_batch()? {
            self.reserve(batch_bytes(&batch))?;
            batches.push(batch);
        }
        Ok(batches)
    }

    /// All remaining rows as one batch, counted against the memory limit.
    pub fn collect(&mut self) -> Result<RecordBatch> {
        let batches = self.collect_batches()?;
        let first = batches
            .first()
            .ok_or_else(|| Error::of_kind(ErrorKind::Internal, "the partition has been read"))?;
        Ok(concat_batches(first.schema_ref(), &batches)?)
    }

    /// Outputs rows, given as one array for each column of the [`Binding`]. Blocks while the reader
    /// is behind.
    pub fn emit(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(Arc::clone(&self.call.binding.schema), columns).map_err(
            |error| {
                Error::of_kind(
                    ErrorKind::Internal,
                    format!(
                        "{} returned other columns than it declared: {error}",
                        self.call.function
                    ),
                )
            },
        )?;
        self.gathered_rows += batch.num_rows();
        self.gathered.push(batch);
        if self.gathered_rows >= SMALL_BATCH {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Counts `bytes` against the memory limit until the partition is done.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.memory.try_grow(bytes).map_err(|_| {
            let function = &self.call.function;
            let needed = human_readable_size(self.memory.size() + bytes);
            let message = format!(
                "{function} needs at least {needed} for one partition, \
                 which is past the memory limit"
            );
            Error::of_kind(ErrorKind::Resources, message)
                .with_help(["raise the limit (--memory-limit), or pass fewer rows or columns"])
        })
    }

    /// Whether nobody is reading any more. Long computations should ask now and then, and give up.
    pub fn is_cancelled(&self) -> bool {
        self.output.is_closed()
    }

    /// Runs `work` so that its rayon iterators use the session's threads.
    pub fn in_parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        in_parallel(&self.context, work)
    }

    pub(super) fn new(
        call: Arc<BoundCall>,
        context: Arc<TaskContext>,
        input: Receiver<DfResult<Option<RecordBatch>>>,
        output: Sender<DfResult<RecordBatch>>,
        metrics: BaselineMetrics,
    ) -> Self {
        let memory = MemoryConsumer::new(&call.function).register(context.memory_pool());
        Self {
            call,
            context,
            input: Some(input),
            runs: VecDeque::new(),
            last_key: None,
            output,
            gathered: Vec::new(),
            gathered_rows: 0,
            memory,
            metrics,
            waited: Duration::ZERO,
        }
    }

    /// Skips what is left of this partition and enters the next. Returns false if there is none.
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.memory.free();
        while self.next_batch()?.is_some() {}
        let Some((_, starts_partition)) = self.runs.front_mut() else {
            return Ok(false);
        };
        *starts_partition = false;
        Ok(true)
    }

    /// Runs `work`, and records the time that it did not spend waiting.
    pub(super) fn timed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let began = Instant::now();
        self.waited = Duration::ZERO;
        let result = work(self);
        self.metrics
            .elapsed_compute()
            .add_duration(began.elapsed().saturating_sub(self.waited));
        result
    }

    /// Passes the gathered results on, in batches of at most the session's batch size.
    pub(super) fn flush(&mut self) -> Result<()> {
        let batch = concat_batches(
            &self.call.binding.schema,
            &std::mem::take(&mut self.gathered),
        )?;
        self.metrics
            .record_output(std::mem::take(&mut self.gathered_rows));
        let began = Instant::now();
        let size = self.context.session_config().batch_size();
        for start in (0..batch.num_rows()).step_by(size) {
            self.output
                .blocking_send(Ok(batch.slice(start, size.min(batch.num_rows() - start))))
                .map_err(|_| cancelled())?;
        }
        self.waited += began.elapsed();
        Ok(())
    }

    /// Waits until there is a run, or the input has ended.
    fn receive(&mut self) -> Result<()> {
        while self.runs.is_empty()
            && let Some(input) = &mut self.input
        {
            let began = Instant::now();
            let received = input.blocking_recv().ok_or_else(cancelled)??;
            self.waited += began.elapsed();
            match received {
                Some(batch) if batch.num_rows() > 0 => self.cut(&batch)?,
                Some(_) => {}
                None => self.input = None,
            }
        }
        Ok(())
    }

    /// Cuts a batch into runs where its keys change, and queues them.
    fn cut(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys: Vec<ArrayRef> = self
            .call
            .layout
            .partition_by
            .iter()
            .map(|&key| Arc::clone(batch.column(key)))
            .collect();
        let ranges = if keys.is_empty() {
            std::iter::once(0..batch.num_rows()).collect()
        } else {
            partition(&keys)?.ranges()
        };

        // Every run starts a partition, except a first one that continues the previous batch's key.
        let continues = self.last_key == Some(get_row_at_idx(&keys, 0)?);
        self.last_key = Some(get_row_at_idx(&keys, batch.num_rows() - 1)?);
        let visible = batch.project(&self.call.layout.visible)?;
        self.runs.extend(ranges.into_iter().map(|rows| {
            (
                visible.slice(rows.start, rows.len()),
                rows.start > 0 || !continues,
            )
        }));
        Ok(())
    }
}

/// The code that a call runs on each partition.
type PartitionFn = Box<dyn Fn(&mut Partition) -> Result<()> + Send + Sync>;

/// One call of a [`TableFunction`](crate::TableFunction): the columns that it returns, and the code
/// that makes the rows.
pub struct Binding {
    pub(crate) schema: SchemaRef,
    pub(crate) run: PartitionFn,
    /// The columns of the table argument that the function reads, or `None` for all.
    pub(crate) reads: Option<Vec<usize>>,
    /// What another process needs to make the same binding.
    pub(crate) made_by: Option<(Origin, Arguments)>,
}

impl Binding {
    /// `run` is called once for each partition of the table argument, or once if there is none.
    /// It has a thread to itself, so it may block; several partitions may run at the same time.
    pub fn new(
        columns: impl IntoIterator<Item = Field>,
        run: impl Fn(&mut Partition) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let schema = Arc::new(Schema::new(columns.into_iter().collect::<Vec<_>>()));
        Self {
            schema,
            run: Box::new(run),
            reads: None,
            made_by: None,
        }
    }

    /// Restricts the partitions to these columns of the table argument, in this order. The others
    /// are never read from disk.
    pub fn reading(self, columns: Vec<usize>) -> Self {
        Self {
            reads: Some(columns),
            ..self
        }
    }
}

impl fmt::Debug for Binding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Binding")
            .field("schema", &self.schema)
            .finish_non_exhaustive()
    }
}

/// Everything that the logical node and the operator of one call share.
#[derive(Debug)]
pub struct BoundCall {
    pub function: String,
    pub binding: Binding,
    pub layout: Layout,
    pub schema: DFSchemaRef,
}

impl fmt::Display for BoundCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.function, self.layout.description)
    }
}
