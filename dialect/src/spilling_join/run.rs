//! Joins one partition, as a Grace hash join does.
//!
//! If the build side is too large, both sides are spread over files by a hash of their keys. Equal
//! keys land in the same pair of files, so each pair is a smaller join of the same kind.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::limits::memory_limit;
use tarn_common::one_stream::OneStream;
use tarn_common::spool::Spool;

use super::wide_rows::{batch_size, largest_row_bytes};

/// The number of parts that a join is split into.
const PARTS: usize = 32;
/// The most times that rows are split. A part that is still too large has too many rows of one key.
const MAX_DEPTH: u64 = 3;
/// About what the hash table takes for each row.
const TABLE_BYTES_PER_ROW: usize = 32;

type Rows = SendableRecordBatchStream;

/// The join of one partition, or of one part of it.
#[derive(Clone)]
pub struct PartitionJoin {
    pub join: Arc<HashJoinExec>,
    pub context: Arc<TaskContext>,
    pub spills: SpillMetrics,
    /// How many times the rows have been split.
    pub depth: u64,
}

impl PartitionJoin {
    /// Reads the build side, and returns the stream of joined rows.
    pub fn start(self, mut build: Rows, probe: Rows) -> BoxFuture<'static, Result<Rows>> {
        Box::pin(async move {
            // The partitions of one join take at most half of the memory between them.
            let partitions = self.context.session_config().target_partitions();
            let budget = memory_limit(&self.context) / 2 / partitions;
            let memory = MemoryConsumer::new("a join").register(self.context.memory_pool());
            let mut held = Vec::new();
            let mut fits = true;
            while fits && let Some(batch) = build.try_next().await? {
                // The hash join copies its batches into one before it frees them.
                let bytes =
                    2 * batch.get_array_memory_size() + TABLE_BYTES_PER_ROW * batch.num_rows();
                fits = memory.size() + bytes <= budget && memory.try_grow(bytes).is_ok();
                held.push(batch);
            }

            let row_bytes = held.iter().map(largest_row_bytes).max().unwrap_or(0);
            let schema = build.schema();
            let rest = stream::iter((!fits).then_some(build)).flatten();
            let build = stream::iter(held).map(Ok).chain(rest);
            let build = Box::pin(RecordBatchStreamAdapter::new(schema, build));
            drop(memory);
            if fits || self.depth == MAX_DEPTH {
                self.in_memory(build, row_bytes, probe)
            } else {
                self.in_parts(build, probe).await
            }
        })
    }

    /// Runs DataFusion's join, which reserves its own memory. A row of `build` takes up to `row_bytes`.
    fn in_memory(&self, build: Rows, row_bytes: usize, probe: Rows) -> Result<Rows> {
        let config = self.context.session_config().clone();
        let config = config.with_batch_size(batch_size(row_bytes, &self.context));
        // The join itself looks up no functions.
        let context = TaskContext::default().with_session_config(config);
        let context = context.with_runtime(self.context.runtime_env());

        let inputs = vec![OneStream::operator(build)?, OneStream::operator(probe)?];
        let join = self.join.builder().with_new_children(inputs)?;
        let join = join.with_partition_mode(PartitionMode::CollectLeft);
        let join = join.reset_state().recompute_properties().build()?;
        join.execute(0, Arc::new(context))
    }

    async fn in_parts(mut self, build: Rows, probe: Rows) -> Result<Rows> {
        self.depth += 1;
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = self.join.on.iter().cloned().unzip();
        let builds = self.split(build, &build_keys).await?;
        let probes = self.split(probe, &probe_keys).await?;

        let schema = self.join.schema();
        let pairs = stream::iter(builds.into_iter().zip(probes));
        let joined = pairs.then(move |(build, probe)| {
            let part = self.clone();
            async move { part.start(build.read()?, probe.read()?).await }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            joined.try_flatten(),
        )))
    }

    async fn split(&self, rows: Rows, keys: &[Arc<dyn PhysicalExpr>]) -> Result<Vec<Spool>> {
        // Each depth has a hash of its own, since the rows of a part agree on the earlier ones.
        let seed = RandomState::with_seed(0x5111 + self.depth);
        let hash = |batch: &RecordBatch| {
            let keys = keys
                .iter()
                .map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(&keys.collect::<Result<Vec<_>>>()?, &seed, &mut hashes)?;
            Ok(hashes)
        };
        Spool::scatter(rows, PARTS, hash, &self.context, self.spills.clone()).await
    }
}
