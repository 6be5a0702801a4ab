//! Rows that are kept to be read later, in memory or in temporary files.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::datasource::{MemTable, TableProvider, provider_as_source};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};

use crate::batch::compacted;
use crate::limits::memory_limit;

/// A spool keeps at most this fraction of the memory limit, and leaves the rest to its readers.
const MEMORY_DIVISOR: usize = 8;

/// Batches that can be read any number of times, in the order in which they came.
pub struct Spool {
    files: SpillManager,
    /// The first batches, and the memory that they take.
    held: Vec<RecordBatch>,
    _memory: Option<MemoryReservation>,
    /// The other batches.
    file: Option<Arc<dyn SpillFile>>,
}

impl Spool {
    /// Reads all of `rows`. Those that do not fit in memory go to disk.
    pub async fn of(
        mut rows: SendableRecordBatchStream,
        context: &TaskContext,
        metrics: SpillMetrics,
    ) -> Result<Self> {
        let files = SpillManager::new(context.runtime_env(), metrics, rows.schema());
        let memory = MemoryConsumer::new("stored rows").register(context.memory_pool());
        let budget = memory_limit(context) / MEMORY_DIVISOR;
        let mut held = Vec::new();
        let mut overflow = None;
        while let Some(batch) = rows.try_next().await? {
            let batch = compacted(&batch)?;
            let bytes = batch.get_array_memory_size();
            let file = match &mut overflow {
                Some(file) => file,
                None if memory.size() + bytes <= budget && memory.try_grow(bytes).is_ok() => {
                    held.push(batch);
                    continue;
                }
                None => overflow.insert(files.create_in_progress_file("stored rows")?),
            };
            file.append_batch(&batch)?;
        }
        let file = overflow.map(|mut file| file.finish()).transpose()?;
        Ok(Self {
            files,
            held,
            _memory: Some(memory),
            file: file.flatten(),
        })
    }

    /// Spreads `rows` over `count` spools on disk. `choose` gives a number for each row of a batch,
    /// and rows with the same number get the same spool.
    pub async fn scatter(
        mut rows: SendableRecordBatchStream,
        count: usize,
        choose: impl Fn(&RecordBatch) -> Result<Vec<u64>>,
        context: &TaskContext,
        metrics: SpillMetrics,
    ) -> Result<Vec<Self>> {
        let files = SpillManager::new(context.runtime_env(), metrics, rows.schema());
        let writers = (0..count).map(|_| files.create_in_progress_file("partitioned rows"));
        let mut writers = writers.collect::<Result<Vec<_>>>()?;
        while let Some(batch) = rows.try_next().await? {
            let mut shares = vec![Vec::new(); count];
            for (number, row) in choose(&batch)?.into_iter().zip(0_u32..) {
                shares[(number % count as u64) as usize].push(row);
            }
            for (writer, share) in writers.iter_mut().zip(shares) {
                if !share.is_empty() {
                    let share = take_record_batch(&batch, &UInt32Array::from(share))?;
                    writer.append_batch(&compacted(&share)?)?;
                }
            }
        }
        let spools = writers.into_iter().map(|mut writer| {
            Ok(Self {
                files: files.clone(),
                held: Vec::new(),
                _memory: None,
                file: writer.finish()?,
            })
        });
        spools.collect()
    }

    /// A plan that reads the rows, as often as it is run.
    pub fn into_scan(self) -> Result<LogicalPlan> {
        // A plan knows the size only of a table in memory, and chooses its joins by that.
        let schema = Arc::clone(self.files.schema());
        let table: Arc<dyn TableProvider> = match self.file {
            None => Arc::new(MemTable::try_new(schema, vec![self.held])?),
            Some(_) => Arc::new(StreamingTable::try_new(schema, vec![Arc::new(self)])?),
        };
        LogicalPlanBuilder::scan("rows", provider_as_source(table), None)?.build()
    }

    /// The rows, from the first.
    pub fn read(&self) -> Result<SendableRecordBatchStream> {
        let spilled = self.file.clone();
        let spilled = spilled.map(|file| self.files.read_spill_as_stream_unbuffered(file, None));
        let rows = stream::iter(self.held.clone())
            .map(Ok)
            .chain(stream::iter(spilled.transpose()?).flatten());
        let schema = Arc::clone(self.files.schema());
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

impl PartitionStream for Spool {
    fn schema(&self) -> &SchemaRef {
        self.files.schema()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::iter([self.read()]).try_flatten();
        let schema = Arc::clone(self.files.schema());
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    }
}

impl std::fmt::Debug for Spool {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Spool").finish_non_exhaustive()
    }
}
